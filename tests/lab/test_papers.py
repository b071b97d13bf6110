import numpy as np
import pytest
import soundfile
import soxr
from hypothesis import given
from hypothesis import strategies as st
from sklearn.mixture import GaussianMixture

from sottovoce_lab.evaluate.metrics import compute_edit_distance
from sottovoce_lab.papers import cohorts
from sottovoce_lab.papers.core import Hmm, adapt_mllr, find_best_path, train_lbg_codebook
from support import MAN, RATE, ROOT, WOMAN, create_noise, get_demo_slots, parse_json_lines, run_sottovoce, write_audio


def generate_word(random, shift=0):
    return np.concatenate([random.normal(centre, 0.3, (random.integers(10, 30), 2)) for centre in (-2, 0, 3)]) + shift


def test_mixture_scores_match_scikit_learn():
    frames = generate_word(np.random.default_rng(0))
    reference = GaussianMixture(3, covariance_type="diag", random_state=0).fit(frames)
    hmm = Hmm(reference.weights_[None], reference.means_[None], reference.covariances_[None])
    assert hmm.score(frames) == pytest.approx(reference.score(frames), abs=1e-4)


def test_an_hmm_learns_the_order_of_its_states_and_adapts_to_a_shift():
    random = np.random.default_rng(0)
    model = Hmm.fit([generate_word(random) for _ in range(20)], 1, 3)
    shifted = [generate_word(random, 0.4) for _ in range(20)]
    np.testing.assert_allclose(model.means[:, 0, 0], [-2, 0, 3], atol=0.15)
    assert model.score(frames := generate_word(random)) > model.score(frames[::-1]) + 5
    for adapted in (model.adapt_map(shifted), adapt_mllr([model], [shifted])[0]):
        np.testing.assert_allclose(adapted.means - model.means, 0.4, atol=0.15)


@given(st.integers(1, 5), st.integers(5, 30), st.integers(0, 99))
def test_best_path_visits_every_state_in_order(states, frames, seed):
    path = find_best_path(np.random.default_rng(seed).normal(size=(frames, states)))[1]
    assert (path[0], path[-1]) == (0, states - 1)
    assert set(np.diff(path)) <= {0, 1}


def test_lbg_finds_the_clusters():
    frames = np.repeat([-6.0, -2, 2, 6], 50)[:, None] + np.random.default_rng(0).normal(0, 0.1, (200, 1))
    np.testing.assert_allclose(np.sort(train_lbg_codebook(frames, 4).ravel()), [-6, -2, 2, 6], atol=0.1)


def test_closest_cohort_is_one_sided_and_the_other_methods_surround_the_target():
    positions = np.concatenate([1 + np.arange(12) / 100, -2 - np.arange(12) / 4, np.full(9, 50)])
    selected = [
        positions[cohorts.select_cohort(method, np.abs(positions), np.abs(positions[:, None] - positions))]
        for method in cohorts.SELECTION_METHODS
    ]
    assert [(cohort < 0).any() for cohort in selected] == [False, True, True]
    assert all(len(cohort) == cohorts.COHORT_SIZE and cohort.max() < 50 for cohort in selected)


def test_edit_distance():
    assert [compute_edit_distance("1234", hypothesis) for hypothesis in ("1234", "134", "12534", "", "4321")] == [
        0,
        1,
        1,
        4,
        4,
    ]


def write_corpus(directory, generate_clips):
    """Two synthetic voices at three speeds: six speakers, of whom the first two are tested."""
    rows = ["file,speaker,sex,emotion,digits,part,split"]
    for speaker, (voice, speed) in enumerate((voice, speed) for speed in (1, 0.85, 1.2) for voice in ("man", "woman")):
        for index, (samples, emotion, digits, part) in enumerate(generate_clips(voice)):
            resampled = soxr.resample(samples, speed, 1)
            write_audio(
                directory / f"{speaker}-{index}.wav",
                resampled + create_noise(len(resampled) / RATE + 1, -55, index)[: len(resampled)],
            )
            rows.append(
                f"{speaker}-{index}.wav,{speaker},f,{emotion},{digits},{part},{'test' if speaker < 2 else 'train'}"
            )
    (directory / "index.csv").write_text("\n".join(rows))
    return directory


@pytest.mark.slow
def test_every_speaker_system_is_in_the_report_and_tells_two_voices_apart(tmp_path):
    def generate_clips(voice):
        for index, slot in enumerate(MAN if voice == "man" else WOMAN):
            for half, emotion in enumerate(("calm", "glad")):
                yield (
                    get_demo_slots(slot)[RATE + half * 2 * RATE :][: 2 * RATE],
                    emotion,
                    "",
                    "enrol" if index < 2 else "test",
                )

    findings = parse_json_lines(
        run_sottovoce(
            "lab", "compare", "speakers", write_corpus(tmp_path, generate_clips), "--out", tmp_path / "r.html", "--json"
        )
    )
    rates = {line["system"]: line["eer"] for line in findings if "eer" in line}
    assert len(rates) == 30
    assert {
        rates[name] for name in ("built-in, open", "GMM-UBM", "one stage", "supervector SVM, NAP", "closest, max")
    } == {0}
    assert [line["identified"]["None"] for line in findings if "identified" in line] == 4 * [100]
    assert (tmp_path / "r.html").read_text().count("<svg") == 4


@pytest.mark.slow
def test_every_digit_system_is_in_the_report(tmp_path):
    def generate_clips(voice):
        counting = soundfile.read(ROOT / f"tests/enrolment/counting-{voice}.flac", dtype="float32")[0].reshape(10, RATE)
        return (
            (counting[digit, : int(0.8 * RATE)], "", digit, part) for part in ("enrol", "test") for digit in range(10)
        )

    findings = parse_json_lines(
        run_sottovoce(
            "lab", "compare", "digits", write_corpus(tmp_path, generate_clips), "--out", tmp_path / "r.html", "--json"
        )
    )
    clean = {line["system"]: line["right"]["None"] for line in findings if "right" in line}
    assert set(clean) == {"ours", "VQ", "GMM", "VQ+GMM"}
    assert min(clean.values()) > 50
    rates = [line["spliced_eer"] for line in findings if "spliced_eer" in line]
    assert (len(rates), np.median(rates)) == (14, 0)
    assert "spliced" in (tmp_path / "r.html").read_text()
