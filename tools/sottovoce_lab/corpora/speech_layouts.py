"""Where each corpus of single speakers keeps the audio and the labels of the clip that our list calls `name`."""

import re
from collections.abc import Collection
from functools import partial
from pathlib import Path

from sottovoce_lab.corpora.cutting import read_mono, read_piece, read_trimmed
from sottovoce_lab.corpora.source import (
    Row,
    SourceClip,
    SourceTree,
    create_csv_parser,
    iter_csv_rows,
    parse_kaldi_table,
)
from sottovoce_study.corpus_index import parse_file_stem

_DIGIT_WORDS = "zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"
_CREMA_D_EMOTIONS = {"A": "anger", "D": "disgust", "F": "fear", "H": "happiness", "N": "neutral", "S": "sadness"}
_DECADES = "teens", "twenties", "thirties", "fourties", "fifties", "sixties", "seventies", "eighties", "nineties"
_COMMON_VOICE_AGES = {decade: str(10 * number) for number, decade in enumerate(_DECADES, 1)}  # in its own spelling
_SEXES = {"f": "f", "female": "f", "m": "m", "male": "m"}


def _get_sex(text: str) -> str:
    return _SEXES.get(text.strip().lower(), "")


def _parse_actor_columns(name: str) -> Row:
    return {column: value for column, value in (parse_file_stem(name) or {}).items() if column != "corpus"}


def locate_emodb(source: SourceTree, name: str) -> SourceClip:
    return SourceClip(partial(read_mono, source.find_file(f"wav/{name}.wav")), _parse_actor_columns(name))


def locate_ravdess(source: SourceTree, name: str) -> SourceClip:
    path = source.find_file(f"Actor_{name[-2:]}/{name}.wav")
    return SourceClip(partial(read_trimmed, path, 0.2, 10), _parse_actor_columns(name))


def locate_crema_d(source: SourceTree, name: str) -> SourceClip:
    """The votes are a clip's first row, which is of the voice alone. Later rows are of the face, and of both."""
    path = source.find_file(f"AudioWAV/{name}.wav")
    speaker, sentence, emotion, _ = name.split("_")
    actor = source.find_row("VideoDemographics.csv", speaker, create_csv_parser("ActorID", "Sex", "Age"))
    votes = source.find_row("tabulatedVotes.csv", name, create_csv_parser("fileName", *_CREMA_D_EMOTIONS))
    columns = {"speaker": speaker, "sex": _get_sex(actor["Sex"]), "age": actor["Age"], "sentence": sentence}
    columns["emotion"] = _CREMA_D_EMOTIONS[emotion[0]]
    columns["votes"] = " ".join(f"{_CREMA_D_EMOTIONS[key]}:{count}" for key, count in votes.items() if count != "0")
    return SourceClip(partial(read_mono, path), columns)


def locate_nemo(source: SourceTree, name: str) -> SourceClip:
    path = source.find_file(f"samples/{name}.wav")
    speaker, emotion, sentence = name.replace("surprised", "surprise").split("_")
    sex = _get_sex(source.find_row("data.tsv", path.name, create_csv_parser("file_id", "gender"))["gender"])
    return SourceClip(
        partial(read_mono, path), {"speaker": speaker, "sex": sex, "emotion": emotion, "sentence": sentence}
    )


def locate_accents(source: SourceTree, name: str) -> SourceClip:
    speaker, _, piece = name.rpartition("-")
    path = source.find_file(f"recordings/{speaker}.mp3")
    reader = source.find_row("speakers_all.csv", speaker, create_csv_parser("filename", "sex", "age"))
    columns = {"speaker": speaker, "sex": _get_sex(reader["sex"]), "age": reader["age"].partition(".")[0]}
    return SourceClip(partial(read_piece, path, int(piece), 4, max_total_s=20), columns)


def _parse_common_voice_table(clip_names: Collection[str], path: Path) -> dict[str, Row]:
    """Keeps only the rows of `clip_names`, since a table may have a million."""
    return {
        name: {column: row[column] for column in ("client_id", "age", "gender")}
        for row in iter_csv_rows(path)
        if (name := row["path"].removeprefix("common_voice_").removesuffix(".mp3")) in clip_names
    }


def locate_common_voice(source: SourceTree, name: str) -> SourceClip:
    """Speakers are numbered in order of appearance, so that the index holds no identifier of Mozilla's."""
    language = name.rpartition("_")[0]
    path = source.find_file(f"{language}/clips/common_voice_{name}.mp3")
    tables = f"{language}/[iov]*.tsv"  # invalidated, other and validated
    row = source.find_row(tables, name, partial(_parse_common_voice_table, source.clip_names))
    numbers = source.load_once("speaker numbers", dict[str, str])
    columns = {"speaker": numbers.setdefault(row["client_id"], str(len(numbers))), "sex": _get_sex(row["gender"])}
    return SourceClip(partial(read_trimmed, path, 0.15, 6), columns | {"age": _COMMON_VOICE_AGES.get(row["age"], "")})


def _parse_librispeech_speakers(path: Path) -> dict[str, Row]:
    lines = (line.split("|") for line in path.read_text(encoding="utf-8").splitlines() if line and line[0] != ";")
    return {speaker.strip(): {"speaker": speaker.strip(), "sex": _get_sex(sex)} for speaker, sex, *_ in lines}


def locate_librispeech(source: SourceTree, name: str) -> SourceClip:
    speaker, chapter, _ = name.split("-")
    path = source.find_file(f"{speaker}/{chapter}/{name}.flac")
    return SourceClip(partial(read_mono, path), source.find_row("SPEAKERS.TXT", speaker, _parse_librispeech_speakers))


def locate_readers(source: SourceTree, name: str) -> SourceClip:
    clip, (speaker, chapter, _) = locate_librispeech(source, name), name.split("-")
    text = source.find_row(f"{speaker}/{chapter}/{speaker}-{chapter}.trans.txt", name, parse_kaldi_table)
    return SourceClip(clip.read_audio, clip.columns | text)


def locate_commands(source: SourceTree, name: str) -> SourceClip:
    speaker, word, take = name.split("-")
    path = source.find_file(f"{word}/{speaker}_nohash_{take}.wav")
    return SourceClip(partial(read_trimmed, path, 0.1, 1), {"speaker": speaker, "text": word})


def locate_speechocean(source: SourceTree, name: str) -> SourceClip:
    path = source.find_file(f"SPEAKER{(speaker := name[1:5])}/{name}.WAV")
    sex = _get_sex(source.find_row("spk2gender", speaker, parse_kaldi_table)["text"])
    text = source.find_row("t*/text", name, parse_kaldi_table)  # in train/ and test/
    return SourceClip(partial(read_mono, path), {"speaker": speaker, "sex": sex} | text)


def _parse_an4_transcription(path: Path) -> dict[str, Row]:
    lines = re.findall(r"(?m)^(?:<s>)?(.*?)(?:</s>)? *\((.+)\)", path.read_text(encoding="utf-8"))
    return {name: {"text": text.strip().lower()} for text, name in lines}


def locate_an4(source: SourceTree, name: str) -> SourceClip:
    path = source.find_file(f"{(speaker := name.split('-')[1])}/{name}.sph")
    text = source.find_row("an4_*.transcription", name, _parse_an4_transcription)["text"]
    words = ["zero" if word == "oh" else word for word in text.split()]
    digits = "".join(str(_DIGIT_WORDS.index(word)) for word in words) if set(words) <= set(_DIGIT_WORDS) else ""
    return SourceClip(partial(read_mono, path), {"speaker": speaker, "sex": speaker[0], "text": text, "digits": digits})


def locate_arabic_digits(source: SourceTree, name: str) -> SourceClip:
    digit, speaker, take = map(int, name.split("_"))
    path = source.find_file(f"{_DIGIT_WORDS[digit]}/{speaker:08}_NO_{take:02}.wav")
    return SourceClip(partial(read_mono, path), {"speaker": str(speaker), "digits": str(digit)})


def locate_fsdd(source: SourceTree, name: str) -> SourceClip:
    digit, speaker, _ = name.split("_")
    path = source.find_file(f"recordings/{name}.wav")
    return SourceClip(partial(read_mono, path), {"speaker": speaker, "sex": "m", "digits": digit})
