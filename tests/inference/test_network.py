import os
import shutil

import numpy as np

from sottovoce.inference.bundle import Bundle
from sottovoce.inference.network import Network


def test_reloading_after_a_long_input_changes_no_output_and_needs_no_file(tmp_path):
    path = shutil.copy(Bundle().get_model_path("spotter"), tmp_path / "model")
    network = Network(path, reload_above_rows=20)
    path.unlink()
    rows = np.random.default_rng(0).standard_normal((50, network.input_width), np.float32)
    short_outputs, first_interpreter = network(rows[:20]), network._interpreter
    np.testing.assert_array_equal(network(rows), Network(Bundle().read_model("spotter"))(rows))
    assert network._interpreter is not first_interpreter
    np.testing.assert_array_equal(network(rows[:20]), short_outputs)


def test_threads_change_no_output_of_a_long_input(monkeypatch):
    network = Network(Bundle().get_model_path("spotter"))
    rows = np.random.default_rng(0).standard_normal((5000, network.input_width), np.float32)
    monkeypatch.setattr(os, "process_cpu_count", lambda: 1)
    expected = network.run_windowed(rows)
    monkeypatch.setattr(os, "process_cpu_count", lambda: 2)
    np.testing.assert_array_equal(network.run_windowed(rows), expected)
