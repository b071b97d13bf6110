import numpy as np

from sottovoce_lab.data.corpus import Clip
from sottovoce_lab.evaluate import metrics
from sottovoce_lab.evaluate.privacy import measure_linkability


def test_metrics_match_worked_examples():
    assert metrics.compute_uar(np.array(list("aaab")), np.array(list("aaaa"))) == 50
    assert metrics.compute_equal_error_rate(np.arange(8.0), np.array([0, 0, 0, 1, 0, 1, 1, 1])) == 25
    assert metrics.compute_calibration_error(np.full(10, 0.9), np.arange(10) < 6) == 0.3


def test_linkability_tells_a_disguise_from_a_permutation_of_the_embedding():
    random = np.random.default_rng(0)
    clips = [Clip(None, "x", str(index // 40), "f", part=("enrol", "test")[index % 2]) for index in range(800)]
    embeddings = np.repeat(random.normal(size=(20, 32)), 40, axis=0) + random.normal(0, 0.5, (800, 32))
    permuted = measure_linkability(clips, embeddings, embeddings[:, ::-1])
    unrelated = measure_linkability(clips, embeddings, random.normal(size=(800, 32)))
    assert permuted["ignorant"] > 35
    assert permuted["informed"] == permuted["undisguised"] < 1
    assert min(unrelated["informed"], unrelated["adapted"]) > 44
