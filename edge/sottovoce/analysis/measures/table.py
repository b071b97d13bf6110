"""Builds a resident's row of the voice table. Measures that could identify them are stored relative to enrolment."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from msgspec.structs import asdict

from sottovoce.analysis.measures.timing import TIMING_MEASURES, TimingModel, TimingTotals, TurnTracker, UtteranceTiming
from sottovoce.analysis.measures.voice import measure_voice
from sottovoce.analysis.pitch import PitchTrack
from sottovoce.analysis.speech.utterances import RawUtterance
from sottovoce.inference.bundle import Bundle
from sottovoce.records import PrecedingWindow, Turn

VoiceRow = dict[str, float | None]
_ABSOLUTE_COLUMNS = *TIMING_MEASURES, "delay_s", "loudness_sd_db"
_MEASURE_BY_RELATIVE_COLUMN = {
    "pitch_change_st": "pitch_st",
    "pitch_sd_change_st": "pitch_sd_st",
    "tilt_change_db": "tilt_db",
    "hnr_change_db": "hnr_db",
}


def build_voice_row(measures: Mapping[str, float | None], usual_voice: Mapping[str, float]) -> VoiceRow:
    """Returns every column, in order. A value is None if `measures` lacks it, or the enrolment's `usual_voice` does."""
    row = {column: measures.get(column) for column in _ABSOLUTE_COLUMNS}
    for column, name in _MEASURE_BY_RELATIVE_COLUMN.items():
        value = measures.get(name)
        row[column] = value - usual_voice[name] if value is not None and name in usual_voice else None
    row |= {column: measures.get(column) for column in TimingTotals.__struct_fields__}
    return {column: None if value is None else round(value, 3) for column, value in row.items()}


@dataclass(frozen=True)
class VoiceDraft:
    """One utterance's measures, before the gate has attributed the speech that precedes it."""

    turn: Turn
    timing: UtteranceTiming | None
    measures: dict[str, float]
    usual_voice: Mapping[str, float]


class VoiceMeasures:
    def __init__(self, bundle: Bundle) -> None:
        """The timing columns stay empty if `bundle` has no timing model for its encoder."""
        self._timing = TimingModel(bundle.get_model_path("timing")) if "timing" in bundle.models else None
        self._turns = TurnTracker()

    def __call__(self, utterance: RawUtterance, pitch: PitchTrack, usual_voice: Mapping[str, float]) -> VoiceRow:
        """Returns the row of an utterance that is a turn by itself."""
        return self.finish_draft(self.create_draft(utterance, pitch, usual_voice))

    def create_draft(self, utterance: RawUtterance, pitch: PitchTrack, usual_voice: Mapping[str, float]) -> VoiceDraft:
        timing = self._timing(utterance.frames) if self._timing else None
        if timing:
            self._turns.add_utterance(utterance.turn, timing)
        return VoiceDraft(utterance.turn, timing, measure_voice(utterance.voice, pitch), usual_voice)

    def finish_draft(self, draft: VoiceDraft, preceding: Sequence[PrecedingWindow] = ()) -> VoiceRow:
        """Returns the utterance's row. `preceding` is the speech before it, in time order."""
        measures: dict[str, float | None] = {**draft.measures}
        if draft.timing:
            pause_s, measures["delay_s"] = self._turns.classify_silence(draft.turn, draft.timing, preceding)
            totals = draft.timing.compute_totals(pause_s)
            measures |= asdict(totals) | totals.compute_measures()
        return build_voice_row(measures, draft.usual_voice)
