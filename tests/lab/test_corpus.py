import pytest

from sottovoce.errors import InvalidInputError
from sottovoce_lab.data import corpus

CLEAN = "file,speaker,emotion\na.wav,03,anger\nb c.wav,4,sadness\n"


def load_index(directory, text):
    for name in ("a.wav", "b c.wav"):
        (directory / name).touch()
    (directory / "index.csv").write_bytes(text.encode())
    return [
        (clip.path.name, clip.speaker, clip.emotion)
        for clip in corpus.load_corpus(directory, required_columns=["speaker", "emotion"])
    ]


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace(",", ";").replace("\n", "\r\n"),
        'Our study, spring;;\n\nFile\tSPEAKER\t Emotion\n\t\t\na.wav\t3\tAngry \n\n"b c.wav"\t4\tSAD\n',
        "sep=;\nemotion;file;speaker;;\nanger;a.wav;3;;\nsadness;b c.wav;4\n;;;;\n",
    ],
)
def test_index_variants_give_the_same_clips(tmp_path, text):
    assert load_index(tmp_path, text) == [("a.wav", "3", "anger"), ("b c.wav", "4", "sadness")]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN + "gone.wav,1,anger", "line 4: no file 'gone.wav'"),
        (CLEAN + "a.wav,3,fear", "line 4: 'a.wav' is listed twice"),
        (CLEAN.replace("anger", ""), "line 2: no value in the column 'emotion'"),
        (CLEAN.replace("anger", "anger,mild"), "line 2: 4 values under 3 columns"),
        (CLEAN.replace("file", "path"), "no header with the column 'file'"),
    ],
)
def test_invalid_index_error_names_the_line(tmp_path, text, message):
    with pytest.raises(InvalidInputError, match=message):
        load_index(tmp_path, text)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("wav/03a01Fa.wav", ("3", "m", "happiness", "a01")),
        ("Actor_12/03-01-06-01-02-01-12.wav", ("12", "f", "fear", "2")),
    ],
)
def test_emodb_and_ravdess_are_read_as_shipped(tmp_path, name, expected):
    (tmp_path / name).parent.mkdir()
    (tmp_path / name).touch()
    (clip,) = corpus.load_corpus(tmp_path)
    assert (clip.speaker, clip.sex, clip.emotion, clip.sentence) == expected
    with pytest.raises(InvalidInputError, match="give no 'split'"):
        corpus.load_corpus(tmp_path, splits=["train"])


def test_a_linked_corpus_has_the_name_of_the_link(tmp_path):
    (tmp_path / "CREMA-D-master").mkdir()
    load_index(tmp_path / "CREMA-D-master", CLEAN)
    (tmp_path / "crema-d").symlink_to("CREMA-D-master")
    assert {clip.corpus for clip in corpus.load_corpus(tmp_path / "crema-d")} == {"crema-d"}
