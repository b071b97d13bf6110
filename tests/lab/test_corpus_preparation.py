"""Each corpus is prepared from a small tree in its makers' layout."""

import csv
import io
from collections import defaultdict

import numpy as np
import pyarrow.parquet
import pytest
import soundfile
from scipy.io import savemat

from sottovoce.errors import ConflictError, InvalidInputError, NotFoundError
from sottovoce_lab.corpora.prepare import LAYOUTS, LISTS_DIRECTORY, prepare_corpus, read_clip_list
from sottovoce_lab.data.corpus import TRAINING_CORPORA, load_corpus
from support import RATE, create_noise, parse_json_lines, run_sottovoce

SPEAKERS_TXT = (
    ";ID  |SEX| SUBSET |MINUTES| NAME\n103  | F | train-clean-100 | 23.72 | A\n1462 | F | dev-clean | 8.04 | |B|\n"
)
# For each corpus: its makers' files, with None for audio, and a row of the index that they must give.
DOWNLOADS = {
    "accents": (
        {
            "recordings/recordings/afrikaans2.mp3": None,
            "speakers_all.csv": 'age,birthplace,filename,native_language,sex\n40.0,"a, b",afrikaans2,afrikaans,male\n',
        },
        "afrikaans2-0.flac speaker=afrikaans2 sex=m age=40 part=enrol split=train",
    ),
    "an4": (
        {
            "an4/wav/an4_clstk/fbbh/cen6-fbbh-b.sph": None,
            "an4/etc/an4_test.transcription": "NO (an406-fcaw-b)\n",
            "an4/etc/an4_train.transcription": "<s> NINE OH </s> (cen6-fbbh-b)\n",
        },
        "cen6-fbbh-b.flac speaker=fbbh sex=f text=nine_oh digits=90",
    ),
    "arabic-digits": ({"dataset/nine/00000016_NO_08.wav": None}, "9_16_08.flac speaker=16 digits=9 split=test"),
    "commands": ({"down/0132a06d_nohash_1.wav": None}, "0132a06d-down-1.flac speaker=0132a06d text=down split=train"),
    "commonvoice": (
        {
            "cv-corpus-6.1-2020-12-11/sv-SE/clips/common_voice_sv-SE_20895743.mp3": None,
            "cv-corpus-6.1-2020-12-11/sv-SE/validated.tsv": "client_id\tpath\tsentence\tage\tgender\n"
            'f00d\tcommon_voice_sv-SE_20895743.mp3\t"Hej\tfourties\tfemale\n',
        },
        "sv-SE_20895743.flac speaker=0 sex=f age=40 split=test",
    ),
    "conversation": (
        {
            "tests/data/dev00.wav": None,
            "tests/data/debug.development.rttm": "SPEAKER dev00 1 0.1 0.5 <NA> <NA> A <NA> <NA>\n"
            "SPEAKER dev00 1 0.7 0.25 <NA> <NA> B <NA> <NA>\n",
        },
        "dev00.flac speech=0.10-0.60_0.70-0.95 split=test",
    ),
    "crema-d": (
        {
            "AudioWAV/1001_DFA_SAD_XX.wav": None,
            "VideoDemographics.csv": '"ActorID","Age","Sex"\n1001,30,"Male"\n',
            "processedResults/tabulatedVotes.csv": '"","A","D","F","H","N","S","fileName"\n'
            '"100061",2,0,0,0,0,7,"1001_DFA_SAD_XX"\n"200061",0,9,0,0,0,0,"1001_DFA_SAD_XX"\n',
        },
        "1001_DFA_SAD_XX.flac speaker=1001 sex=m age=30 emotion=sadness sentence=DFA votes=anger:2_sadness:7",
    ),
    "dialogues": (
        {"Hindi/test-00000-of-00001.parquet": None},
        "hindi_043.flac turns=A:0.00-0.50_B:0.40-1.00 split=test",
    ),
    "emodb": ({"wav/03a01Fa.wav": None}, "03a01Fa.flac speaker=3 sex=m emotion=happiness sentence=a01 split=test"),
    "fsdd": ({"recordings/4_theo_15.wav": None}, "4_theo_15.flac speaker=theo digits=4 part=enrol split=train"),
    "librispeech": (
        {"LibriSpeech/train-clean-100/103/1240/103-1240-0000.flac": None, "LibriSpeech/SPEAKERS.TXT": SPEAKERS_TXT},
        "103-1240-0000.flac speaker=103 sex=f split=train",
    ),
    "nemo": (
        {"samples/WR0_surprised_88.wav": None, "data.tsv": "file_id\temotion\tgender\nWR0_surprised_88.wav\tx\tmale\n"},
        "WR0_surprised_88.flac speaker=WR0 sex=m emotion=surprise sentence=88",
    ),
    "noise": (
        {
            "ESC-50/audio/1-100032-A-0.wav": None,
            "kitchen20/audio/0-101477-A-3.wav": None,
            "sorohanro_-_solo-trumpet-06.ogg": None,
        },
        "esc-1-100032-A.flac split=train",
    ),
    "ravdess": (
        {"Actor_12/03-01-07-01-02-02-12.wav": None},
        "03-01-07-01-02-02-12.flac speaker=12 sex=f emotion=disgust sentence=2 split=test",
    ),
    "readers": (
        {
            "LibriSpeech/dev-clean/1462/170142/1462-170142-0000.flac": None,
            "LibriSpeech/dev-clean/1462/170142/1462-170142.trans.txt": "1462-170142-0000 IT'S A TEST\n",
            "LibriSpeech/SPEAKERS.TXT": SPEAKERS_TXT,
        },
        "1462-170142-0000.flac speaker=1462 sex=f text=it's_a_test part=enrol",
    ),
    "rooms": (
        {
            "RIR/RIR_SimRoom1_far_AnglA.wav": None,
            "AIR_1_4/air_binaural_booth_1_0_3.mat": None,
            "AIR_1_4/air_phone_kitchen_hfrp_0.mat": None,
        },
        "reverb1-far-A.flac split=train",
    ),
    "speechocean": (
        {
            "WAVE/SPEAKER0036/000360013.WAV": None,
            "test/text": "000030012\tANOTHER\n",
            "train/text": "000360013\tA TEST\n",
            "train/spk2gender": "0036\tf\n",
        },
        "000360013.flac speaker=0036 sex=f text=a_test",
    ),
}


def write_source_audio(path):
    """Writes one second of noise between two silent ones, at 48 kHz."""
    samples = np.pad(create_noise(3, dbfs=-20), 3 * RATE)
    if path.suffix == ".mat":
        savemat(path, {"h_air": samples[None, 3 * RATE :]})
    elif path.suffix == ".parquet":
        soundfile.write(audio := io.BytesIO(), samples, 3 * RATE, format="WAV")
        turns = [("Speaker 2", 0.0, 0.5), ("Speaker 1", 0.4, 1.0)]
        transcript = [dict(zip(("speaker_id", "start_time", "end_time"), turn, strict=True)) for turn in turns]
        row = {"sample_id": "hindi_043", "audio": {"bytes": audio.getvalue()}, "annotated_transcript": transcript}
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist([row | {"sample_id": "hindi_999"}, row]), path)
    else:
        channels = np.tile(samples[3 * RATE :, None], 8) if path.name.startswith("RIR") else samples
        soundfile.write(path, channels, 3 * RATE, format="NIST" if path.suffix == ".sph" else None)


def write_download(name, directory):
    for relative_path, text in DOWNLOADS[name][0].items():
        (path := directory / relative_path).parent.mkdir(parents=True, exist_ok=True)
        write_source_audio(path) if text is None else path.write_text(text)
    return directory


def prepare_download(name, tmp_path):
    return prepare_corpus(name, write_download(name, tmp_path / "source"), tmp_path / name, allow_missing=True)


@pytest.mark.parametrize("name", LAYOUTS)
def test_a_download_gives_the_listed_clips_with_their_labels(name, tmp_path):
    clip_count, missing_count = prepare_download(name, tmp_path)
    assert clip_count == (4 if name == "accents" else list(DOWNLOADS[name][0].values()).count(None))
    assert clip_count + missing_count == len(read_clip_list(name))
    file_name, *cells = DOWNLOADS[name][1].split()
    expected = dict(cell.replace("_", " ").split("=") for cell in cells)
    rows = {row["file"]: row for row in csv.DictReader((tmp_path / name / "index.csv").read_text().splitlines())}
    assert expected.items() <= rows[file_name].items()
    assert all(clip.read().std() > 0.01 for clip in load_corpus(tmp_path / name))


@pytest.mark.parametrize(
    ("name", "expected_s"), [("emodb", 3), ("ravdess", 1.4), ("commonvoice", 1.3), ("accents", 1.4), ("rooms", 3)]
)
def test_clips_are_resampled_and_trimmed_as_the_models_copies_were(name, expected_s, tmp_path):
    prepare_download(name, tmp_path)
    infos = [soundfile.info(path) for path in (tmp_path / name).glob("*.flac")]
    assert {info.samplerate for info in infos} == {RATE}
    assert sum(info.duration for info in infos) == pytest.approx(expected_s, abs=0.06)
    assert max(info.channels for info in infos) == (8 if name == "rooms" else 1)


def test_every_corpus_has_a_list_of_distinct_clips():
    assert {path.name.partition(".")[0] for path in LISTS_DIRECTORY.iterdir()} == set(LAYOUTS) >= set(TRAINING_CORPORA)
    for name in LAYOUTS:
        entries = read_clip_list(name)
        assert len({entry["name"] for entry in entries}) == len(entries), name
        assert {entry["split"] for entry in entries} <= {"train", "dev", "test"}, name


def test_no_librispeech_reader_is_in_two_splits():
    splits = defaultdict(set)
    for entry in (*read_clip_list("librispeech"), *read_clip_list("readers")):
        splits[entry["name"].partition("-")[0]].add(entry["split"])
    assert {len(names) for names in splits.values()} == {1}


@pytest.mark.parametrize(
    ("name", "source", "message"),
    [
        ("emodb", ".", r"534 of the 535 clips of emodb are missing, .* wav/03a01Nc\.wav .* --allow-missing"),
        ("fsdd", ".", r"not a download of fsdd: it lacks recordings/0_george_0\.wav"),
        ("emodb", "wav/03a01Fa.wav", "not a directory; unpack the download"),
    ],
)
def test_a_wrong_or_partial_source_is_refused_and_nothing_is_written(name, source, message, tmp_path):
    with pytest.raises(NotFoundError, match=message):
        prepare_corpus(name, write_download("emodb", tmp_path) / source, tmp_path / "out", allow_missing=False)
    assert not (tmp_path / "out").exists()


def test_a_missing_or_malformed_table_is_named(tmp_path):
    (table := write_download("crema-d", tmp_path) / "VideoDemographics.csv").write_text("ActorID,Age\n1001,30\n")
    with pytest.raises(InvalidInputError, match=r"VideoDemographics\.csv: not in its makers' format .*'Sex'"):
        prepare_corpus("crema-d", tmp_path, tmp_path / "out", allow_missing=True)
    table.unlink()
    write_source_audio(tmp_path / "AudioWAV/1001_DFA_DIS_XX.wav")
    with pytest.raises(NotFoundError, match=r"VideoDemographics\.csv"):
        prepare_corpus("crema-d", tmp_path, tmp_path / "out", allow_missing=True)


def test_a_git_lfs_pointer_is_named_and_leaves_no_index(tmp_path):
    (write_download("emodb", tmp_path) / "wav/03a01Fa.wav").write_text("version https://git-lfs.github.com/spec/v1\n")
    with pytest.raises(InvalidInputError, match=r"03a01Fa\.wav"):
        prepare_corpus("emodb", tmp_path, tmp_path / "out", allow_missing=True)
    assert not (tmp_path / "out/index.csv").exists()


def test_the_command_follows_links_and_does_not_replace_an_index(tmp_path):
    (tmp_path / "links").mkdir()
    (tmp_path / "links/emodb").symlink_to(write_download("emodb", tmp_path / "source"))
    (tmp_path / "links/loop").symlink_to(tmp_path / "links")
    result = run_sottovoce("lab", "corpora", "prepare", "emodb", "links", "--allow-missing", "--json", cwd=tmp_path)
    assert parse_json_lines(result) == [{"corpus": "corpora/emodb", "clips": 1, "missing": 534}]
    with pytest.raises(ConflictError, match="exists; delete it"):
        prepare_corpus("emodb", tmp_path / "links", tmp_path / "corpora/emodb", allow_missing=True)
