"""The gate's recipe, on conversations of synthetic embeddings."""

import numpy as np
import pytest

from sottovoce.records import Turn
from sottovoce.speakers.adaptation import Voiceprint
from sottovoce.speakers.diarisation import diarise
from sottovoce.speakers.evidence import gather_evidence
from sottovoce.speakers.identification import identify_windows
from sottovoce.speakers.parameters import load_gate_model
from sottovoce.speakers.scoring import Calibration, normalise_l2
from sottovoce.speakers.windows import Window, WindowHistory
from sottovoce.voiceprints import Resident
from sottovoce_lab.data.conversations import HOST
from sottovoce_lab.train import gate
from sottovoce_lab.train.gate_examples import LabelledConversation

CALIBRATION = Calibration(slope=16.8, threshold=0.35)


def create_conversation(seed):
    """The host and a guest alternate, in turns of four windows."""
    random, speakers = np.random.default_rng(seed), np.arange(40) // 4 % 2
    voices = normalise_l2(random.standard_normal((2, 256), "float32"))

    def draw_embedding(speaker):
        return normalise_l2(voices[speaker] + 1.1 * normalise_l2(random.standard_normal(256, "float32")))

    windows = []
    for index, speaker in enumerate(speakers):
        turn, embedding = Turn(0, 2.2 * index, 2, None, (2.2 * index, 2.2 * index + 2)), draw_embedding(speaker)
        windows.append(Window(turn, 2, embedding, {"": embedding}, None, {"network": -3}))
    enrolments = [
        (speaker, Resident(2, "", "", [], "", [draw_embedding(speaker).tolist() for _ in range(8)], 20, "", []))
        for speaker in range(2)
    ]
    return LabelledConversation(windows, np.eye(4)[speakers], np.zeros(len(windows)), enrolments)


@pytest.fixture(scope="module")
def fitted_model():
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(gate, "STEP_COUNT", 120)
        monkeypatch.setattr(gate, "BATCH_WINDOW_COUNT", 120)
        return gate.fit_gate_model([create_conversation(seed) for seed in range(8)], CALIBRATION, 0)


def test_recipe_learns_to_diarise_and_identify_unseen_speakers(fitted_model):
    conversation, history = create_conversation(100), WindowHistory()
    history.extend(conversation.windows)
    evidence = gather_evidence(history.arrays)
    clusters = diarise(fitted_model, evidence)
    voiceprint = Voiceprint(conversation.enrolments[HOST][1], None, CALIBRATION)
    attribution, _ = identify_windows(fitted_model, history, [voiceprint], evidence, clusters)
    is_host = conversation.speaker_shares[:, HOST] == 1
    assert np.mean((clusters.same_speaker > 0.5) == (is_host[:, None] == is_host)) > 0.95
    assert attribution.resident[is_host].min() > 0.5 > attribution.resident[~is_host].max()


def test_shipped_parameters_have_the_recipes_shapes(fitted_model):
    fitted, shipped = (
        {name: matrix.shape for name, matrix in model.matrices.items()} for model in (fitted_model, load_gate_model())
    )
    assert fitted == shipped
