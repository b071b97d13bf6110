import numpy as np
import pytest

from sottovoce_lab.simulation.homes import SimulatedHome
from sottovoce_lab.simulation.residents import SimulatedResident, UtterancePool

SCENARIOS = {"ash": "sadness", "birch": "company", "cedar": "chair", "elm": "fan"}
DAY_COUNT, CHANGE_DAY = 56, 35


@pytest.fixture(scope="session")
def cohort(tmp_path_factory):
    """A read-only study of four simulated homes from 2027-01-04. Each one's scenario begins on 2027-02-08."""
    study = tmp_path_factory.mktemp("cohort")
    for number, (name, scenario) in enumerate(SCENARIOS.items()):
        random = np.random.default_rng(number)
        resident = SimulatedResident(random, DAY_COUNT, 100, 0.2).apply_scenario(scenario, CHANGE_DAY)
        home = SimulatedHome(name, f"r-0000000{number}", resident, UtterancePool.generate(random))
        home.write_days(study / "homes" / name, range(DAY_COUNT - 4 * (name == "elm")))
    return study


@pytest.fixture
def set_today(monkeypatch):
    """Sets the clock to noon UTC on an ISO date."""

    def set_today(day):
        monkeypatch.setattr("sottovoce.clock.get_time", lambda: float(np.datetime64(f"{day}T12:00:00").astype(int)))

    return set_today
