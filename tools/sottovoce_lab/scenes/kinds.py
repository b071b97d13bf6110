"""The kinds of scene, by the names that commands take. docs/training.md describes each."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import msgspec

from sottovoce.errors import InvalidInputError
from sottovoce_lab.scenes.afternoon import create_telephone_scene, create_television_scene, create_visit_scene
from sottovoce_lab.scenes.cases import create_case_scenes
from sottovoce_lab.scenes.dialogue import count_dialogues, create_dialogue_scenes
from sottovoce_lab.scenes.home import create_home_scene
from sottovoce_lab.scenes.scene import Scene, SceneFiles

SceneFactory = Callable[[Path, str, int], Iterator[Scene]]  # takes the corpora, a split and a seed
HEARING_KINDS: dict[str, SceneFactory] = {
    "home": create_home_scene,
    "home-noisy": partial(create_home_scene, snr_db=0, rt60_s=0.6),
    "talk": partial(create_home_scene, length_s=300, speech_share=0.6, noise_share=0.1),
}
DIALOGUE_KINDS: dict[str, SceneFactory] = {
    "dialogue-mono": partial(create_dialogue_scenes, seating="mono"),
    "dialogue-sofa": partial(create_dialogue_scenes, seating="sofa"),
    "dialogue-array": partial(create_dialogue_scenes, seating="array"),
    "couple-mono": partial(create_dialogue_scenes, seating="mono", resident_count=2),
    "couple-sofa": partial(create_dialogue_scenes, seating="sofa", resident_count=2),
    "couple-array": partial(create_dialogue_scenes, seating="array", resident_count=2),
}
GATE_KINDS: dict[str, SceneFactory] = DIALOGUE_KINDS | {
    "visit": create_visit_scene,
    "visit-mono": partial(create_visit_scene, microphone_count=1),
    "visit-emotional": partial(create_visit_scene, corpus_name="crema-d"),
    "telephone": create_telephone_scene,
    "telephone-mono": partial(create_telephone_scene, microphone_count=1),
    "television": create_television_scene,
    "television-mono": partial(create_television_scene, microphone_count=1),
}
ALL_KINDS = HEARING_KINDS | GATE_KINDS | {"cases": create_case_scenes}


def check_kinds(kinds: list[str], known_kinds: dict[str, SceneFactory]) -> None:
    if unknown := [kind for kind in kinds if kind not in known_kinds]:
        raise InvalidInputError(f"unknown kind of scene {unknown[0]!r}; expected one of {', '.join(known_kinds)}")


def list_seeds(corpora: Path, kind: str, split: str, seeds: range) -> range:
    """A dialogue's seed is the number of its recording, so those kinds have one for each, in place of `seeds`."""
    return range(count_dialogues(corpora, split)) if kind in DIALOGUE_KINDS else seeds


def write_scenes(corpora: Path, kind: str, split: str, seed: int, directory: Path) -> list[SceneFiles]:
    """Writes the scenes of `seed` to `directory`, unless an earlier call has."""
    manifest_path = directory / f"{kind}-{split}-{seed}.json"
    if not manifest_path.exists():
        directory.mkdir(parents=True, exist_ok=True)
        scenes = [
            scene.write(directory, f"{kind}-{split}-{scene.name}") for scene in ALL_KINDS[kind](corpora, split, seed)
        ]
        manifest_path.write_bytes(msgspec.json.encode(scenes))
    return msgspec.json.decode(manifest_path.read_bytes(), type=list[SceneFiles])
