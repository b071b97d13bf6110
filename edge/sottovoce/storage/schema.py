"""The columns of each table: results, features, voice, company and listening. docs/formats.md explains them."""

import math
from dataclasses import dataclass
from functools import lru_cache

from sottovoce import clock
from sottovoce.errors import InvalidInputError
from sottovoce.records import Functionals, ListeningState, Outcome, Utterance
from sottovoce.storage import arff, company_table
from sottovoce.storage.items import Row
from sottovoce.storage.results import SCORE_PREFIX
from sottovoce.storage.timeline import CaptureInterval
from sottovoce.voiceprints import VISITOR

_NO_YES = ["no", "yes"]
_MAX_LISTENING_S = 10 * 365 * 86400  # a step of the clock can be longer
_Column = tuple[str, list[str], arff.Value]  # its name, its nominal values or none if it is numeric, and the value


@dataclass(frozen=True)
class Tables:
    home: str
    room: str

    def create_result_row(
        self, segment: int, capture: CaptureInterval, utterance: Utterance, provenance: Outcome, speakers: list[str]
    ) -> Row:
        """`speakers` are the pseudonyms of all enrolled residents."""
        emotion, time = utterance.emotion, round(capture.start, 2)
        versions = provenance.versions | ({"disguise": utterance.disguise} if utterance.disguise else {})
        columns: list[_Column] = [
            ("segment", [], segment),
            ("home", [self.home], self.home),
            ("time", [], time),
            ("utc_offset_s", [], clock.get_utc_offset_s(time)),
            ("clock_set", _NO_YES, _NO_YES[clock.is_synchronised()]),
            ("duration_s", [], round(utterance.end_s - utterance.start_s, 2)),
            ("origin", ["microphone", "recording"], "microphone" if capture.recording is None else "recording"),
            ("clip", [], segment if utterance.clip else None),
            ("speaker", [*speakers, VISITOR], utterance.speaker),
            ("speaker_score", [], utterance.speaker_score),
            ("direction_deg", [], None if utterance.direction_deg is None else round(utterance.direction_deg)),
            ("noise_dbfs", [], utterance.noise_dbfs),
            *((name, [version], version) for name, version in versions.items()),
            *((SCORE_PREFIX + label, [], emotion.scores[label] if emotion else None) for label in provenance.labels),
            ("arousal", [], emotion.arousal if emotion else None),
            ("valence", [], emotion.valence if emotion else None),
            ("emotion", [*provenance.labels, "uncertain"], emotion.label if emotion else None),
            ("candidate", [*speakers, VISITOR], utterance.candidate),
        ]
        return self._create_row("results", columns)

    def create_feature_row(self, segment: int, features: Functionals) -> Row:
        relation, attributes = f"{features.set}-{features.source}", _format_feature_attributes(features.names)
        header = self._format_header(relation, attributes, set=features.set, source=features.source)
        return Row(f"features/{features.set}", header, arff.format_compact_row(segment, features.values))

    def create_voice_row(self, segment: int, measures: dict[str, float | None]) -> Row:
        header = self._format_header("voice", arff.format_numeric_attributes(["segment", *measures]))
        values = [math.nan if value is None else value for value in measures.values()]
        return Row("voice", header, arff.format_compact_row(segment, values))

    def create_company_header(self) -> bytes:
        attributes = arff.format_numeric_attributes(company_table.HourlyTotals.__struct_fields__)
        return self._format_header(company_table.TABLE, attributes)

    def create_listening_row(
        self, start: float, end: float, state: ListeningState, recording: int | None = None
    ) -> Row:
        """`start` and `end` are Unix seconds. `recording` is the number of the recording, if it is one."""
        if not 0 <= start <= end < math.inf or (state == ListeningState.LISTENING and end - start > _MAX_LISTENING_S):
            raise InvalidInputError(f"the box cannot have been {state} from {start} to {end}")
        columns: list[_Column] = [
            ("home", [self.home], self.home),
            ("start", [], round(start, 2)),
            ("end", [], round(end, 2)),
            ("utc_offset_s", [], clock.get_utc_offset_s(start)),
            ("clock_set", _NO_YES, _NO_YES[clock.is_synchronised()]),
            ("state", list(ListeningState), state),
            ("recording", [], recording),
        ]
        return self._create_row("listening", columns)

    def _create_row(self, table: str, columns: list[_Column]) -> Row:
        attributes = "".join(
            arff.format_nominal_attribute(name, values) if values else arff.format_numeric_attributes([name])
            for name, values, _ in columns
        )
        return Row(table, self._format_header(table, attributes), arff.format_row(value for *_, value in columns))

    def _format_header(self, relation: str, attributes: str, **metadata: str) -> bytes:
        return arff.format_header(
            relation, {"table": relation, **metadata, "home": self.home, "room": self.room}, attributes
        )


@lru_cache(maxsize=4)
def _format_feature_attributes(names: str) -> str:
    return arff.format_numeric_attributes(["segment", *names.split(",")])
