import pytest

from support import parse_json_lines, run_sottovoce


@pytest.fixture
def run_labels(recorded_directory):
    """Runs a `labels` command on `recorded_directory`, and returns its JSON lines."""
    return lambda *arguments: parse_json_lines(
        run_sottovoce("labels", *arguments, "--json", "--data", recorded_directory)
    )
