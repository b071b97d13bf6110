import pytest

from trial import Trial


@pytest.fixture
def trial(tmp_path):
    return Trial(tmp_path)
