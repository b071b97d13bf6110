"""The consent scope `wordless`, from enrolment to the annotators' export."""

import json
import zipfile
from pathlib import Path

import click
import pytest
from click.testing import CliRunner
from msgspec.structs import replace

from sottovoce.audio.samples import is_wordless_clip
from sottovoce.capture import sources
from sottovoce.capture.segmenter import Segmenter
from sottovoce.commands import speakers
from sottovoce.inference.bundle import Bundle
from sottovoce.pipeline.pipeline import Pipeline
from sottovoce.records import is_wordless
from sottovoce.storage.data_directory import DataDirectory
from sottovoce.storage.residents import load_voiceprint_set
from sottovoce.voiceprints import VISITOR, Consent
from support import (
    MAN,
    WOMAN,
    create_settings,
    get_demo_slots,
    parse_json_lines,
    read_results,
    run_sottovoce,
    write_audio,
)


@pytest.mark.parametrize(
    ("answers", "scope"), [("y\ny\n", "clips"), ("y\nn\ny\n", "wordless"), ("y\nn\nn\n", "features")]
)
def test_enrolment_explains_and_offers_each_scope(answers, scope):
    command = click.command(lambda: click.echo(speakers._ask_consent("Ann")))
    result = CliRunner().invoke(command, input=answers)
    assert speakers.CLIP_CHOICE_EXPLANATION in result.stderr
    assert result.stdout.split()[-1] == scope


@pytest.mark.parametrize(
    ("visitors", "scope", "expected_rows"),
    [
        ("keep", "clips", {("disguised", "words")}),
        ("keep", "wordless", {("wordless", "wordless")}),
        ("keep", "features", {("disguised", None)}),
        ("keep", "none", set()),
        ("features", "wordless", {("wordless", None)}),
    ],
)
def test_resident_mistaken_for_a_visitor_is_stored_within_their_consent(
    tmp_path, enrolled_directory, visitors, scope, expected_rows
):
    """The resident has the man's voiceprint and speaks with the woman's voice, so the gate is sure of a visitor."""
    voiceprints = load_voiceprint_set(DataDirectory(enrolled_directory))
    resident = replace(voiceprints.residents[0], consents=[Consent(0, scope)])
    config = create_settings(tmp_path / "data", visitors=visitors, features__sets=["eGeMAPSv02"])
    pipeline = Pipeline(config, Bundle())
    pipeline.set_voiceprints(replace(voiceprints, residents=[resident]))
    blocks = sources.read_file(write_audio(tmp_path / "talk.wav", get_demo_slots(WOMAN[0])), "auto")
    outcomes = [*map(pipeline.process_segment, Segmenter(config.segments).split_blocks(blocks))]
    rows = [row for outcome in [*outcomes, pipeline.flush_pending_turns()] for row in outcome.utterances]

    def describe_clip(row):
        return row.clip and ("wordless" if is_wordless_clip(row.clip.flac) else "words")

    assert {(row.feature_input.source, describe_clip(row)) for row in rows} == expected_rows
    assert all(row.speaker == VISITOR and is_wordless(row.disguise) == (scope == "wordless") for row in rows)


def read_feature_sources(data):
    """Returns the `source` in the header of the feature table that holds each segment."""
    sources = {}
    for path in data.glob("features/**/*.arff"):
        text = path.read_text()
        source = json.loads(text.partition("\n")[0].removeprefix("%"))["source"]
        sources |= {line.partition(",")[0]: source for line in text.lower().partition("@data")[2].split()}
    return sources


@pytest.mark.slow
def test_each_resident_gets_the_clips_that_they_consent_to(create_options, tmp_path):
    options, data = create_options('[features]\nsets = ["eGeMAPSv02"]\nsource = "original"'), tmp_path / "data"
    scopes = {}
    for name, slots, scope in (("Alf", MAN, "wordless"), ("Bea", WOMAN, "clips")):
        voice_path = write_audio(tmp_path / f"{name}.wav", get_demo_slots(*slots))
        (resident,) = parse_json_lines(run_sottovoce("enrol", name, voice_path, "--consent", scope, "--json", *options))
        scopes[resident["pseudonym"]] = scope
    run_sottovoce("process", write_audio(tmp_path / "talk.wav", get_demo_slots(0, 1, 3, 4)), *options)

    rows, feature_sources = [row for row in read_results(data) if row["speaker"] in scopes], read_feature_sources(data)
    assert {row["speaker"] for row in rows} == set(scopes)
    for row in rows:
        expects_wordless = scopes[row["speaker"]] == "wordless"
        (clip_path,) = data.glob(f"clips/*/{row['clip']}.flac")
        assert is_wordless_clip(clip_path.read_bytes()) == is_wordless(row["disguise"]) == expects_wordless
        assert feature_sources[row["segment"]] == ("wordless" if expects_wordless else "original")

    run_sottovoce("residents", "consent", "Bea", "wordless", *options)
    run_sottovoce("export", tmp_path / "clips.zip", *options)
    exported = {
        Path(name).stem for name in zipfile.ZipFile(tmp_path / "clips.zip").namelist() if name.endswith(".flac")
    }
    assert exported == {row["clip"] for row in rows if is_wordless(row["disguise"])}
