import huggingface_hub
import pytest

from sottovoce.speakers.onnx import fetch_model


@pytest.mark.parametrize(
    ("name", "expected_pattern", "expected_revision"),
    [
        ("owner/model", "*.onnx", None),
        ("owner/model@0a1b2c3", "*.onnx", "0a1b2c3"),
        ("owner/model/weights.onnx@v1.0", "weights.onnx", "v1.0"),
    ],
)
def test_a_name_on_hugging_face_may_pin_a_revision(name, expected_pattern, expected_revision, monkeypatch, tmp_path):
    def download_snapshot(repository, revision, allow_patterns):
        assert (repository, allow_patterns, revision) == ("owner/model", expected_pattern, expected_revision)
        (tmp_path / "weights.onnx").touch()
        return tmp_path

    monkeypatch.setattr(huggingface_hub, "snapshot_download", download_snapshot)
    assert fetch_model(name) == tmp_path / "weights.onnx"
