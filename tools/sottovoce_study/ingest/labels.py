"""Merges the labels that were given on a device into the study's. A device has no say over others' clips."""

import os
from pathlib import Path

from sottovoce.storage import label_database
from sottovoce.storage.erasure import Selection
from sottovoce.storage.label_database import LabelStore
from sottovoce.storage.reference_clips import ReferenceClips
from sottovoce_study.fleet.devices import Device
from sottovoce_study.fleet.registry import DeviceRegistry
from sottovoce_study.ingest.homes import list_study_homes


def merge_labels(
    study_directory: Path, registry: DeviceRegistry, device: Device, content: bytes
) -> tuple[set[int], set[int]]:
    """`content` is from `LabelStore.dump_json`. Returns the clips that it names, and those of them left out."""
    document = label_database.decode_labels(content)
    clips = document.list_clips()
    with LabelStore(study_directory) as label_store:
        foreign_clips = clips & ReferenceClips(label_store).get_available_clips().keys()
        foreign_clips |= _find_foreign_clips(study_directory, registry, device, clips)
        label_store.merge_document(document.omit_clips(foreign_clips))
    return clips, foreign_clips


def _find_foreign_clips(study_directory: Path, registry: DeviceRegistry, device: Device, clips: set[int]) -> set[int]:
    """Returns those of `clips` that the study has from another card.

    Labels can arrive before their clips, so an unknown id passes: ids are random, and only its device can know one.
    """
    foreign_clips = set[int]()
    for name, home in list_study_homes(study_directory).items():
        other_cards = (sender for sender in registry.list_senders(name) if device.id and sender.card != device.card)
        if name not in device.homes:
            foreign_clips.update(
                clip for clip in clips if os.access(f"{home.path}/{home.get_clip_name(clip)}", os.F_OK)
            )
        elif clips and (other_sources := {source for sender in other_cards for source in sender.sources}):
            records = Selection(segments=frozenset(clips)).find_segments(home)
            foreign_clips.update(record.id for record in records if record.source in other_sources)
    return foreign_clips
