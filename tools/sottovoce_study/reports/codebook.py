"""The definition of each column of `days`, and the smallest change that `trends` lists in each measure."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from sottovoce.config import EMOTIONS

CAVEAT = "A change is a prompt to look, never a diagnosis. A cold, a holiday or a fault of the box can cause one too."
SHARE_PREFIX = "share_"
MIN_SEGMENTS_PER_DAY = 10  # for a day's mood and voice measures to be used
MIN_DAYS_PER_WEEK = 3  # usable days, for a weekly mean
DAYTIME_HOURS = range(8, 22)  # local time
Kind = Literal["mood", "company", "voice", "fluency"]


@dataclass(frozen=True)
class Column:
    name: str
    unit: str
    meaning: str


@dataclass(frozen=True)
class Measure(Column):
    """A column that `trends` follows. A participant's page shows its `meaning`, so that is in plain words."""

    title: str
    kind: Kind
    min_change: float  # in `unit`; for an amount, a fraction of the baseline
    scale: Literal["level", "share", "amount"] = "level"  # an amount is proportional to the time listened


def create_share_measure(label: str) -> Measure:
    words = label.replace("_", " ")
    meaning = f"The share of their speaking time that sounded like {words} to the model."
    return Measure(SHARE_PREFIX + label, "0 to 1", meaning, f"Heard as {words}", "mood", 0.03, "share")


def sort_labels(labels: Iterable[str]) -> list[str]:
    """Returns the built-in labels, then a study's own in alphabetical order, then `uncertain`."""
    present = set(labels)
    built_in = [label for label in EMOTIONS if label in present]
    return [*built_in, *sorted(present - {*EMOTIONS, "uncertain"}), "uncertain"]


_PER_HOME = " It is counted for the home, so its residents share it."
_RELATIVE = ", compared with their enrolment."
# fmt: off
SPEECH = Measure("speech_s", "s", "How long they spoke.", "Own speech", "voice", 0.35, "amount")
COMPANY = (
    Measure("conversation_s", "s", f"Time in which two or more people took turns to speak.{_PER_HOME}",
            "In conversation", "company", 0.33, "amount"),
    Measure("other_speech_s", "s", f"How long people who do not live there spoke.{_PER_HOME}",
            "Other voices", "company", 0.33, "amount"),
)
DIMENSIONS = (
    Measure("valence", "from -1 to 1", "How pleasant the voice sounded, from unpleasant (-1) to pleasant (1).",
            "Valence", "mood", 0.1),
    Measure("arousal", "from -1 to 1", "How agitated the voice sounded, from calm (-1) to agitated (1).",
            "Arousal", "mood", 0.1),
)
TIMING = (  # these were measured within each utterance before they were measured over whole turns
    Measure("speaking_rate_hz", "syllables/s", "How fast they spoke, pauses included. Lower is slower.",
            "Speaking rate", "voice", 0.35),
    Measure("articulation_rate_hz", "syllables/s", "How fast they spoke between pauses. Lower is slower.",
            "Articulation rate", "voice", 0.35),
    Measure("pause_share", "0 to 1", "The share of their speaking time that was pauses.",
            "Time in pauses", "voice", 0.04),
    Measure("pause_s", "s", "How long a pause lasted, on average.", "Length of a pause", "voice", 0.1),
)
FLUENCY = (
    Measure("long_pauses_per_min", "per min", "How often they paused for a second or more while speaking.",
            "Long pauses", "fluency", 1.5),
    Measure("pause_sd_s", "s", "How much their pauses differed in length (the standard deviation).",
            "Pause variability", "fluency", 0.1),
    Measure("run_length_s", "s", "How long they spoke between two pauses, on average. Lower is more halting.",
            "Speech between pauses", "fluency", 0.4),
    Measure("turn_length_s", "s", "How long they went on until someone else spoke or they fell silent, on average.",
            "Length of a turn", "fluency", 1.5),
)
VOICE = (
    *TIMING,
    Measure("delay_s", "s", "How long they waited before answering someone.",
            "Delay before answering", "voice", 0.2),
    Measure("loudness_sd_db", "dB", "How much their loudness rose and fell. Lower is flatter.",
            "Loudness variability", "voice", 0.7),
    Measure("pitch_change_st", "semitones", f"How high their voice was{_RELATIVE} Above 0 is higher.",
            "Pitch", "voice", 1),
    Measure("pitch_sd_change_st", "semitones", f"How much their pitch moved{_RELATIVE} Below 0 is more monotonous.",
            "Pitch variability", "voice", 0.5),
    Measure("tilt_change_db", "dB", f"Power above 1 kHz over that below{_RELATIVE} Below 0 is softer and duller.",
            "Spectral tilt", "voice", 4),
    Measure("hnr_change_db", "dB", f"The harmonics-to-noise ratio{_RELATIVE} Below 0 is breathier or hoarser.",
            "Voice quality", "voice", 4),
)
# fmt: on


def list_trend_measures(labels: Iterable[str]) -> list[Measure]:
    """Returns the measures that `trends` follows, sadness first. `neutral` only mirrors the other labels."""
    shares = [create_share_measure(label) for label in labels if label not in ("neutral", "uncertain")]
    shares.sort(key=lambda measure: measure.name != "share_sadness")
    return [*shares, *DIMENSIONS, *COMPANY, SPEECH, *VOICE, *FLUENCY]


def list_columns(labels: Iterable[str], *, weeks: bool) -> list[Column]:
    """Returns the columns of `days`, or of `days --weeks`, for an emotion model with these `labels`."""
    weekly_median = " For a week, the median of its days." * weeks
    too_little = f"Fewer than {MIN_SEGMENTS_PER_DAY} utterances"
    too_little += f" on all but {MIN_DAYS_PER_WEEK - 1} days or fewer" * weeks
    weekly_columns = [
        Column("days_listened", "days", "Days on which the box listened. The times and counts are their totals."),
        Column("days_usable", "days", f"Days with {MIN_SEGMENTS_PER_DAY} utterances or more."),
    ]
    daytime = f"from {DAYTIME_HOURS.start}:00 to {DAYTIME_HOURS.stop}:00"
    return [
        Column("participant", "", "The study's id, or else the pseudonym, or where nobody has enrolled, the home."),
        Column("day", "date", "The Monday of the week." if weeks else "The day, by the home's local time."),
        Column("home", "", "The home's id. Several are joined by '+', as are pseudonyms, versions and events."),
        Column("pseudonym", "", "By which the box knows the participant."),
        Column("too_little_data", "true or false", f"{too_little}: do not rely on mood and voice."),
        *(weekly_columns if weeks else ()),
        Column("listening_s", "s", "How long the box listened. If it never did, all that follows is missing."),
        Column("daytime_listening_s", "s", f"The part of that {daytime}."),
        SPEECH,
        Column("segments", "count", "The participant's utterances."),
        *reversed(COMPANY),
        Column("turns", "count", f"Turns in conversation.{_PER_HOME}"),
        Column("first_speech", "hh:mm", f"When the participant first spoke, after midnight.{weekly_median}"),
        Column("last_speech", "hh:mm", f"When they last spoke, before midnight.{weekly_median}"),
        *map(create_share_measure, labels),
        *reversed(DIMENSIONS),
        *VOICE,
        *FLUENCY,
        Column("share_dropped", "0 to 1", "Of the residents' speech time, what the box dropped as doubtful."),
        Column("direction_deg", "degrees", "The mean direction from which the participant spoke."),
        Column("noise_dbfs", "dBFS", "The background level around their utterances."),
        Column("clock_unset", "count", "Utterances heard while the clock was not known to be right."),
        Column("emotion_model", "", "The version of the model behind the shares, arousal and valence."),
        Column("events", "", "The kinds of event in the diary. On a day of absence or hospital, all else is missing."),
    ]
