import pytest
from fake_clock import FakeClock


@pytest.fixture
def fake_clock(monkeypatch):
    return FakeClock().install(monkeypatch)
