"""Calibrates a speaker model's scores to probabilities on the dev speakers, near-field and far-field."""

from pathlib import Path

import numpy as np
from sklearn.linear_model import LogisticRegression

from sottovoce.audio.samples import SAMPLE_RATE
from sottovoce.speakers.models import SpeakerModel
from sottovoce.speakers.scoring import MAX_SCORED_DURATION_S, Calibration, compute_similarity, compute_split_similarity
from sottovoce_lab.data import corpus
from sottovoce_lab.data.rooms import RoomSimulator

CORPORA = "an4", "speechocean", "ravdess", "arabic-digits", "readers", "crema-d", "accents"
MARGIN = 0.15  # below the lowest split-half similarity of any dev speaker, since few of them act or shout


def calibrate(corpora: Path, model: SpeakerModel, seed: int) -> Calibration:
    """Impostors come from the same corpus, and so the same microphone, as a visitor would."""
    rooms = RoomSimulator(corpora, ["dev"])
    random = np.random.default_rng(seed)
    trials = []
    split_similarities = []
    for name in CORPORA:
        clips = corpus.load_corpus(corpora / name, splits=["dev"])
        signals = [clip.read() for clip in clips]
        speakers = np.array([clip.speaker for clip in clips])
        is_enrolment = np.array([clip.part == "enrol" for clip in clips])
        close = np.array([model(samples) for samples in signals])
        far = np.array([model(rooms.simulate_far_field(samples, random, (12, 28))) for samples in signals])
        inverse_duration = 1 / np.clip([len(samples) / SAMPLE_RATE for samples in signals], 1, MAX_SCORED_DURATION_S)
        for speaker, sex in sorted({(clip.speaker, clip.sex) for clip in clips}):
            is_trial = ~is_enrolment & np.array([clip.sex == sex for clip in clips])
            for enrolled, tested in ((close, close), (close, far), (far, far)):
                similarity = compute_similarity(enrolled[is_enrolment & (speakers == speaker)], tested[is_trial])
                trials += [np.column_stack([similarity, inverse_duration[is_trial], speakers[is_trial] == speaker])]
            split_similarities += [compute_split_similarity(close[speakers == speaker])]
    *columns, is_target = np.concatenate(trials).T
    fitted = LogisticRegression(C=100, class_weight="balanced").fit(np.column_stack(columns), is_target)
    slope, allowance = fitted.coef_[0]
    parameters = slope, -fitted.intercept_[0] / slope, allowance / slope, min(split_similarities) - MARGIN
    return Calibration(*(round(float(parameter), 3) for parameter in parameters))
