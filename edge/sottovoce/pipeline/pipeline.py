"""Turns segments of audio into utterances: detect, diarise, identify, and then describe what may be stored."""

import math
from collections import deque
from dataclasses import dataclass

from msgspec import structs

from sottovoce.analysis.speech.utterances import RawTurn, UtteranceExtractor
from sottovoce.audio.samples import RawAudio
from sottovoce.capture.segment import Segment
from sottovoce.config import Config
from sottovoce.errors import DropCause, SegmentDropped
from sottovoce.inference.bundle import Bundle
from sottovoce.inference.network import Encoder
from sottovoce.pipeline.describe import Describer, Draft
from sottovoce.pipeline.sampling import VoiceSampler
from sottovoce.records import WORDLESS, ConversationTotals, DropRecord, Outcome, SampleRequest, Turn, Utterance
from sottovoce.speakers.gate import Assessment, Gate, Verdict
from sottovoce.speakers.windows import Window
from sottovoce.voiceprints import VISITOR, Resident, VoiceprintSet

_NO_STREAM = -1
MAX_PENDING_S, MAX_PENDING_WINDOWS = 120, 80  # so at most about 4 MB of disguised speech waits in memory
ADAPTATION_SAVE_INTERVAL_S = 600


@dataclass(frozen=True)
class Detection:
    """The turns of one segment, which do not depend on any other segment."""

    gate: Gate  # whose speaker models embedded the windows
    raw_turns: list[RawTurn]
    windows: list[Window]  # one for each turn; empty if nobody is enrolled


@dataclass(frozen=True)
class _Candidate:
    """Consecutive windows of one speaker, which the gate has just assessed."""

    turn: Turn
    windows: list[Turn]
    assessment: Assessment
    impairment: DropCause | None
    owners: list[Resident | None]  # those under whom it may be stored; None stands for any other speaker
    voice: RawAudio | None  # None if it cannot be stored


@dataclass
class _PendingTurn:
    """A turn on which later speech may still give evidence. It holds no raw audio."""

    turn: Turn
    windows: list[Turn]
    impairment: DropCause | None
    drafts: dict[str | None, Draft]  # until it is decided: by the pseudonym that each may be stored under
    is_decided: bool = False
    is_doubtful: bool = False  # it was dropped, but may have been a resident's
    is_unrecorded: bool = False  # it may be by a resident who consents to nothing, so it is not even counted


class Pipeline:
    """Processes the segments of one stream after another. Call `flush_pending_turns` at the end of each."""

    def __init__(self, config: Config, bundle: Bundle) -> None:
        self._config = config
        encoder = Encoder(bundle.get_model_path("encoder"))
        self._extractor = UtteranceExtractor(bundle, encoder, config.segments.max_silence_s)
        self._gate = Gate(VoiceprintSet())
        self._describer = Describer(config, bundle, encoder)
        self._sampler = VoiceSampler(bundle, encoder, self._extractor, self._describer)
        self._pending: deque[_PendingTurn] = deque()
        self._stream, self._saved_at_s = _NO_STREAM, 0.0
        self.versions = bundle.get_versions(config.method)

    def set_voiceprints(self, voiceprints: VoiceprintSet) -> None:
        """Replaces the gate. Pending turns are dropped, since they may have been erased or have lost consent."""
        self._gate = Gate(voiceprints)
        self._stream = _NO_STREAM

    def detect_turns(self, segment: Segment) -> Detection:
        """Finds and embeds the turns of `segment`. It changes no state, so other threads may run it ahead."""
        gate = self._gate
        raw_turns = list(self._extractor.find_turns(segment, split_speakers=bool(gate.residents)))
        windows = [
            gate.create_window(raw.turn, raw.reference_audio.samples, raw.spatial_signature, raw.overlap_features)
            for raw in (raw_turns if gate.residents else ())
        ]
        return Detection(gate, raw_turns, windows)

    def process_segment(self, segment: Segment, detection: Detection | None = None) -> Outcome:
        """Stores or drops each certain turn at once. An uncertain one waits, disguised, for more speech.

        `detection` is the result of `detect_turns(segment)`, if that has been run ahead. This call consumes it.
        """
        outcome = self._start_outcome(segment.stream)
        if not detection or detection.gate is not self._gate:
            detection = self.detect_turns(segment)
        self._close_turns(outcome, segment.start_s - MAX_PENDING_S, new_window_count=len(detection.raw_turns))
        candidates = self._find_candidates(detection)
        detection.raw_turns.clear()  # frees the segment's spectra
        for candidate in candidates:
            try:
                pending = _PendingTurn(
                    candidate.turn, candidate.windows, candidate.impairment, self._create_drafts(candidate)
                )
            except SegmentDropped as dropped:
                outcome.drops.append(DropRecord(dropped.cause, dropped.detail))
                continue
            self._pending.append(pending)
            # Whether overlapped speech may be stored depends on whether the other source proves to be a person.
            if candidate.assessment.is_final and not (candidate.assessment.is_overlapped and pending.drafts):
                self._decide_turn(pending, outcome)
        if not candidates:
            outcome.drops.append(DropRecord(DropCause.NOT_SPEECH))
        if segment.start_s > self._saved_at_s + ADAPTATION_SAVE_INTERVAL_S:
            self._saved_at_s = segment.start_s
            outcome.adaptations.extend(self._gate.pop_unsaved_adaptations())
        end_s = max((candidate.turn.span_s[1] for candidate in candidates), default=0)
        return structs.replace(outcome, processed_until_s=end_s)

    def flush_pending_turns(self) -> Outcome:
        """Decides every pending turn on the evidence so far."""
        outcome = self._start_outcome(self._stream)
        self._close_turns(outcome, math.inf)
        outcome.adaptations.extend(self._gate.pop_unsaved_adaptations())
        return outcome

    def extract_samples(self, segment: Segment, request: SampleRequest) -> Outcome:
        """Returns voice samples for an enrolment or a voice check, and nothing to store."""
        return Outcome(samples=self._sampler.extract_samples(segment, request))

    def _start_outcome(self, stream: int) -> Outcome:
        """Returns an empty outcome, or one that reports the pending turns dropped because the stream changed."""
        drops = []
        if stream != self._stream or stream == _NO_STREAM:
            drops = [DropRecord(DropCause.FORGOTTEN) for pending in self._pending if not pending.is_decided]
            self._pending.clear()
            self._stream, self._saved_at_s = stream, 0
            self._gate.start_stream()
        return Outcome(drops=drops, labels=self._describer.labels, versions=self.versions | self._gate.versions)

    def _get_visitor_scope(self) -> str:
        """Returns what is stored of a voice that is no resident's: "drop", "features" or "keep".

        It may be a resident whom the gate missed, so it is never more than every resident consents to.
        """
        if not self._gate.has_enrolment:
            return "keep"
        scopes = {resident.scope for resident in self._gate.residents}
        if self._config.visitors == "drop" or "none" in scopes or not self._gate.knows_everyone:
            return "drop"
        return "features" if "features" in scopes else self._config.visitors

    def _must_be_wordless(self, owner: Resident | None) -> bool:
        """A voice with no `owner` may be that of any resident."""
        return any(resident.scope == WORDLESS for resident in ([owner] if owner else self._gate.residents))

    def _find_candidates(self, detection: Detection) -> list[_Candidate]:
        """Passes a segment's windows to the gate, and merges them into turns."""
        gate = self._gate
        gate.add_windows(detection.windows)
        runs: list[list[RawTurn]] = []
        for raw in detection.raw_turns:
            if runs and runs[-1][-1].region is raw.region and gate.can_merge(runs[-1][-1].turn, raw.turn):
                runs[-1].append(raw)
            else:
                runs.append([raw])
        return list(map(self._create_candidate, runs))

    def _create_candidate(self, run: list[RawTurn]) -> _Candidate:
        """Merges `run` into one turn. Skips beamforming if it cannot be stored."""
        windows, merged = [raw.turn for raw in run], run[0].merge_through(run[-1])
        assessment = self._gate.assess_turn(windows)
        resident = assessment.verdict.resident if assessment.is_final else assessment.verdict.best_match
        owners: list[Resident | None] = [resident] if resident and resident.scope != "none" else []
        if assessment.is_overlapped:
            voice = merged.cancel_interference() if owners else None
        else:
            is_identified = assessment.is_loudspeaker or (assessment.is_final and resident)
            if self._get_visitor_scope() != "drop" and not is_identified:
                owners.append(None)
            voice = merged.voice if owners else None
        return _Candidate(merged.turn, windows, assessment, merged.region.impairment, owners, voice)

    def _create_drafts(self, candidate: _Candidate) -> dict[str | None, Draft]:
        """Returns a disguised draft for each owner, by pseudonym."""
        if not candidate.voice:
            return {}
        if not (utterance := self._extractor.confirm_speech(candidate.voice, candidate.turn)):
            raise SegmentDropped(DropCause.NOT_SPEECH)
        return {
            owner.pseudonym if owner else None: self._describer.create_draft(
                utterance,
                owner,
                is_visitor=not owner and self._gate.has_enrolment,
                must_be_wordless=self._must_be_wordless(owner),
            )
            for owner in candidate.owners
        }

    def _close_turns(self, outcome: Outcome, before_s: float, new_window_count: int = 0) -> None:
        """Decides and counts the turns that began before `before_s`, and more if the new windows need the space."""
        while self._pending and (
            self._pending[0].turn.time_s < before_s
            or sum(len(pending.windows) for pending in self._pending) + new_window_count > MAX_PENDING_WINDOWS
        ):
            if not (pending := self._pending.popleft()).is_decided:
                self._decide_turn(pending, outcome)
            for window in () if pending.is_unrecorded else pending.windows:
                start_s, end_s = window.speech_span_s
                doubtful_s = end_s - start_s if pending.is_doubtful else 0
                totals = structs.replace(self._gate.close_window(window), doubtful_s=doubtful_s)
                if totals != ConversationTotals(window.time_s):
                    outcome.conversation_totals.append(totals)

    def _decide_turn(self, pending: _PendingTurn, outcome: Outcome) -> None:
        assessment = self._gate.assess_turn(pending.windows)
        verdict, turn = assessment.verdict, pending.turn
        draft = pending.drafts.get(verdict.resident.pseudonym if verdict.resident else None)
        pending.drafts, pending.is_decided = {}, True
        candidate = verdict.best_match if verdict.resident or verdict.is_borderline else None
        if candidate and candidate.scope == "none":
            pending.is_unrecorded = True
        elif assessment.is_loudspeaker:
            outcome.drops.append(DropRecord(DropCause.LOUDSPEAKER))
        elif draft and not (assessment.is_overlapped and assessment.is_near_other_person):
            try:
                outcome.utterances.append(self._finish_utterance(draft, verdict, pending))
            except SegmentDropped as dropped:
                outcome.drops.append(DropRecord(dropped.cause, dropped.detail))
        elif verdict.resident and assessment.is_overlapped:
            outcome.drops.append(DropRecord(DropCause.OVERLAP))
            outcome.utterances.append(
                Utterance(*turn.span_s, speaker=verdict.resident.pseudonym, speaker_score=verdict.score)
            )
        elif candidate:
            pending.is_doubtful = True
            outcome.drops.append(DropRecord(pending.impairment or DropCause.BORDERLINE))
            outcome.utterances.append(
                Utterance(*turn.span_s, speaker_score=verdict.score, candidate=candidate.pseudonym)
            )
        else:
            outcome.drops.append(DropRecord(pending.impairment or DropCause.VISITOR))

    def _finish_utterance(self, draft: Draft, verdict: Verdict, pending: _PendingTurn) -> Utterance:
        resident, turn = verdict.resident, pending.turn
        scope = resident.scope if resident else self._get_visitor_scope()
        preceding = self._gate.get_preceding_windows(pending.windows[0], resident) if resident else []
        with_clip = self._config.keep_clips and scope != "features"
        utterance = self._describer.finish_draft(draft, preceding, with_clip=with_clip)
        speaker = resident.pseudonym if resident else VISITOR if self._gate.has_enrolment else None
        return structs.replace(utterance, speaker=speaker, speaker_score=verdict.score, noise_dbfs=turn.noise_dbfs)
