from datetime import date, timedelta

import msgspec
import numpy as np
import pyarrow
import pytest

from samples import run_in_process
from sottovoce_lab.evaluate.trends import Condition, find_changes, run_trial, simulate_days
from sottovoce_lab.simulation.residents import FIRST_DAY, SimulatedResident, UtterancePool
from sottovoce_study.reports.daily_series import DailySeries
from sottovoce_study.reports.room_effects import ROOM_SENSITIVE_MODEL

POOL = UtterancePool.generate(np.random.default_rng(0))


def create_resident(seed=1, day_count=140):
    return SimulatedResident(np.random.default_rng(seed), day_count, 300, 0.2)


def replace_column(days, name, values):
    return days.set_column(days.column_names.index(name), name, pyarrow.array(values))


def find_measure_changes(days, measure="share_sadness"):
    return [change for change in find_changes(days) if change.measure == measure]


def is_near(day, index, tolerance_days=3):
    return abs(day - FIRST_DAY - timedelta(index)).days <= tolerance_days


def test_the_command_lists_who_changed_and_not_whose_chair_or_fan_did(cohort, set_today):
    set_today("2027-03-01")
    lines = {(line["participant"], line["measure"]): line for line in run_in_process("trends", "--data", cohort)}
    assert {participant for participant, _ in lines} == {"r-00000000", "r-00000001"}
    sadness, company = lines["r-00000000", "share_sadness"], lines["r-00000001", "conversation_s"]
    assert [sadness[key] for key in ("kind", "shape", "until", "status")] == ["mood", "step", None, "ongoing"]
    assert company["kind"] == "company"
    assert all(is_near(date.fromisoformat(line["since"]), 35) for line in (sadness, company))
    assert 0.1 < sadness["low"] < sadness["change"] < sadness["high"] < 0.3
    assert company["low"] < -company["baseline"] / 2 < company["high"] < 0


@pytest.mark.parametrize("case", ["sadness", "company"])
def test_most_steps_are_listed_within_two_weeks(case):
    assert sum(bool(run_trial(POOL, Condition(case), seed)) for seed in range(20)) >= 16


def test_unchanged_residents_are_not_flagged():
    assert sum(bool(find_changes(simulate_days(create_resident(seed), POOL))) for seed in range(30)) <= 1


@pytest.mark.parametrize(
    "column", ["emotion_model", "front_end_models", "home", "pseudonym", "noise_dbfs", "direction_x"]
)
def test_a_step_at_a_break_is_no_change_and_a_later_one_is(column):
    (resident := create_resident()).sad_share[50:], resident.sad_share[95:] = 0.2, 0.55
    days = simulate_days(resident, POOL)
    assert is_near(find_measure_changes(days)[0].since, 50)
    values = {"noise_dbfs": (-60.0, -45.0), "direction_x": (1.0, -1.0)}.get(column, "ab")
    (change,) = find_measure_changes(replace_column(days, column, [values[day >= 50] for day in range(140)]))
    assert is_near(change.since, 95)
    assert (change.baseline, change.change) == (pytest.approx(0.18, abs=0.04), pytest.approx(0.28, abs=0.07))


@pytest.mark.parametrize(
    ("has_array", "model", "expected", "caution_count"),
    [(True, "a", [True, True], 0), (False, "a", [False, True], 1), (False, ROOM_SENSITIVE_MODEL, [False, False], 2)],
)
def test_rows_that_cannot_show_a_moved_chair_need_a_larger_change(has_array, model, expected, caution_count):
    is_listed = []
    for share in (0.105, 0.25):
        (resident := create_resident()).sad_share[70:] = share
        days = replace_column(simulate_days(resident, POOL, has_array=has_array), "emotion_model", [model] * 140)
        is_listed.append(bool(find_measure_changes(days)))
    assert (is_listed, len(DailySeries(days).list_cautions())) == (expected, caution_count)


def test_with_one_microphone_valence_must_confirm_a_rise_of_sadness():
    days = simulate_days(create_resident().apply_scenario("sadness", 70), POOL, has_array=False)
    assert not find_measure_changes(replace_column(days, "valence", [0.05 * (day >= 70) for day in range(140)]))
    assert find_measure_changes(replace_column(days, "valence", [np.nan] * 140))


def test_a_change_outlasts_a_break_and_ends_when_it_is_reversed():
    (resident := create_resident()).sad_share[40:105] = 0.3
    days = replace_column(simulate_days(resident, POOL), "emotion_model", ["ab"[day >= 70] for day in range(140)])
    (change,) = find_measure_changes(days)
    assert is_near(change.since, 40) and is_near(change.until, 105) and change.status == "ended"


def test_four_bad_days_are_seldom_listed_and_never_as_ongoing():
    changes = []
    for seed in range(20):
        (resident := create_resident(seed, day_count=100)).sad_share[60:64] = 0.8
        changes += find_measure_changes(simulate_days(resident, POOL))
    assert len(changes) <= 4 and all(change.status == "ended" for change in changes)


def test_a_device_that_listens_less_or_not_at_all_is_not_less_company():
    (resident := create_resident()).listening_fraction[60:90], resident.listening_fraction[100:] = 0, 0.4
    assert not find_changes(simulate_days(resident, POOL))


def test_a_tenth_of_slowing_in_a_year_is_a_slope_whose_interval_covers_the_truth():
    trials = [run_trial(POOL, Condition("slowing", days=365), seed) for seed in range(20)]
    changes = list(filter(None, trials))
    assert len(changes) >= 18
    assert sum(change.low < -0.1 * change.baseline < change.high for change in changes) >= 15
    assert np.median([change.per_year for change in changes]) == pytest.approx(-0.355, abs=0.03)


def test_a_slope_in_a_share_is_sized_in_its_own_unit():
    (resident := create_resident(day_count=280)).sad_share[:] = np.geomspace(0.05, 0.25, 280)
    (change,) = find_measure_changes(simulate_days(resident, POOL))
    assert (change.shape, change.baseline, change.change) == (
        "slope",
        pytest.approx(0.05, abs=0.02),
        pytest.approx(0.17, abs=0.05),
    )


def simulate_fluency(offsets_s):
    """Returns a year of days in which `run_length_s` is moved by `offsets_s`."""
    days = simulate_days(create_resident(day_count=365), POOL)
    return replace_column(days, "run_length_s", days["run_length_s"].to_numpy() + offsets_s)


def test_a_slope_is_dated_from_its_onset_and_resists_outliers():
    offsets_s = -0.8 * np.maximum(np.arange(365) - 168, 0) / 196 + 5 * np.isin(np.arange(365), [350, 351, 360])
    (change,) = find_measure_changes(simulate_fluency(offsets_s), "run_length_s")
    assert (change.kind, change.shape, change.change) == ("fluency", "slope", pytest.approx(-0.8, abs=0.12))
    assert is_near(change.since, 168, tolerance_days=30)
    assert msgspec.to_builtins(change)["per_year"] == pytest.approx(-1.5, abs=0.3)  # as `--json` encodes it


@pytest.mark.parametrize(("slope_s", "shapes"), [(0, []), (-0.8, ["slope"])])
def test_a_jump_at_a_break_neither_makes_nor_hides_a_slope(slope_s, shapes):
    days = simulate_fluency(slope_s * np.arange(365) / 365 + 0.7 * (np.arange(365) >= 180))
    days = replace_column(days, "front_end_models", ["ab"[day >= 180] for day in range(365)])
    changes = find_measure_changes(days, "run_length_s")
    assert [(change.shape, change.change) for change in changes] == [
        (shape, pytest.approx(slope_s, abs=0.2)) for shape in shapes
    ]


@pytest.mark.parametrize(("slope_s", "shapes"), [(0, ["step"]), (-1, ["step", "slope"])])
def test_a_step_is_no_slope_and_is_listed_beside_one(slope_s, shapes):
    days = simulate_fluency(slope_s * np.arange(365) / 365 - 0.6 * (np.arange(365) >= 300))
    changes = find_measure_changes(days, "run_length_s")
    assert [change.shape for change in changes] == shapes
    assert is_near(changes[0].since, 300)
