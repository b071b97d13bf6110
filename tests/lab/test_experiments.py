import numpy as np
import pytest
import soxr
from distributed import Client, LocalCluster

from sottovoce_lab.data.corpus import Clip
from sottovoce_lab.evaluate.privacy import cross_validate_retrained_attack
from support import RATE, get_demo_slots, parse_json_lines, run_sottovoce, write_audio


@pytest.fixture
def corpus(tmp_path):
    """Three voices, whose "anger" is a faster and higher take."""
    rows = ["File;Speaker;Sex;Emotion"]
    for speaker, slot in enumerate((0, 1, 3)):
        for index in range(6):
            part = get_demo_slots(slot)[int((1.3 + 0.3 * index) * RATE) :][: int(1.2 * RATE)]
            write_audio(tmp_path / f"{speaker}-{index}.wav", soxr.resample(part, 1.5 if index < 3 else 1, 1))
            rows.append(f"{speaker}-{index}.wav;{speaker};f;{'Angry' if index < 3 else 'Neutral'}")
    (tmp_path / "index.csv").write_text("\n".join(rows))
    return tmp_path


@pytest.mark.slow
def test_the_papers_experiments_run_on_a_dask_cluster(corpus):
    def reduce_tree_count():
        """Full ones would take most of this test's time."""
        from sottovoce_lab.evaluate import classifiers

        classifiers.TREE_COUNT = 10

    with LocalCluster(n_workers=1, threads_per_worker=2, host="127.0.0.1", dashboard_address=None) as cluster:
        with Client(cluster) as client:
            client.run(reduce_tree_count)
        cluster_options = "--scheduler", cluster.scheduler_address, "--out", corpus / "report.html"
        *experiments, _ = parse_json_lines(
            run_sottovoce("lab", "reproduce", "disguised-speech", corpus, *cluster_options, "--json")
        )
        assert any("predict_experiments" in name for name in cluster.scheduler.task_prefixes)
    assert len(experiments) == 4
    assert experiments[0]["uar"] > 75
    page = (corpus / "report.html").read_text()
    assert page.count("Confusion matrix") == 4
    assert "(80.0)" in page
    assert "not the paper's 535 EmoDB clips" in page
    assert "http" not in page


@pytest.mark.slow
def test_privacy_is_measured_with_a_verifier_that_the_user_names(corpus, onnx_verifier):
    findings = parse_json_lines(run_sottovoce("lab", "privacy", corpus, "--verifier", onnx_verifier, "--json"))
    assert {"undisguised", "ignorant", "informed", "adapted", "pooled_5"} < set(findings[0])
    assert findings[1]["speaker"]["chance"] == 33.3
    assert len([line for line in findings if line["measure"] == "correlation"]) == 88
    invalid_result = run_sottovoce("lab", "privacy", corpus, "--verifier", corpus / "index.csv", check=False)
    assert "not an ONNX model with WeSpeaker's interface" in invalid_result.stderr


def test_retrained_attacker_detects_only_a_real_speaker_signal(tmp_path):
    random = np.random.default_rng(0)
    clips = [Clip(tmp_path, "made-up", str(index // 20), "fm"[index // 20 % 2]) for index in range(800)]
    noise = random.normal(size=(800, 30)) * [*[0.1] * 5, *[1] * 25]
    noise = noise @ (rotation := np.linalg.qr(random.normal(size=(30, 30)))[0])
    speaker_signal = np.repeat(random.normal(0, 0.5, (40, 5)), 20, axis=0) @ rotation[:5]
    assert cross_validate_retrained_attack(clips, noise + speaker_signal)["single"] < 20
    assert cross_validate_retrained_attack(clips, noise)["single"] > 42
    assert cross_validate_retrained_attack(clips[:60], noise[:60]) == {}


def test_a_report_cannot_overwrite_the_corpus_index(tmp_path):
    (index := tmp_path / "index.csv").write_text("file,speaker,emotion\n")
    result = run_sottovoce("lab", "reproduce", "disguised-speech", tmp_path, "--out", index, check=False)
    assert "exists and is no HTML file" in result.stderr
    assert index.read_text() == "file,speaker,emotion\n"
