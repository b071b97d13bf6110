import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sottovoce.config import Config, override_config
from sottovoce.errors import ConfigError, NotFoundError, SottovoceError
from sottovoce.storage import remote_settings
from support import SMALL_RESERVE_TOML


def test_settings_reach_the_box_and_are_confirmed_and_audited(fleet):
    fleet.provision(toml=f'{SMALL_RESERVE_TOML}retention_days = 30\n[resident]\nquiet_hours = ["22:00-07:00"]')
    fleet.sync("elm")
    fleet.run(
        "lab", "settings", "set", "storage.quota_gb=8", "features.sets=[emobase, IS13]", "storage.retention_days=90"
    )
    fleet.run(
        "lab", "settings", "set", "storage.quota_gb = 2.5", 'resident.quiet_hours=["13:00-14:00"]', "--home", "elm"
    )
    assert [record["settings_state"] for record in fleet.get_records().values()] == 2 * ["pending"]
    fleet.sync("elm")
    status = fleet.get_status("elm")
    assert status["settings"] == {
        "storage.quota_gb": 2.5,
        "storage.retention_days": 30,
        "features.sets": ["emobase", "IS13"],
        "resident.quiet_hours": ["22:00-07:00", "13:00-14:00"],
    }
    assert "storage.retention_days is 30, since" in " ".join(status["warnings"])
    assert [record["settings_state"] for record in fleet.get_records().values()] == ["applied", "pending"]

    fleet.run("lab", "settings", "unset", "storage.quota_gb", "resident.quiet_hours", "--home", "elm")
    with pytest.raises(NotFoundError, match="not set for oak"):
        fleet.run("lab", "settings", "unset", "storage.quota_gb", "--home", "oak")
    fleet.sync("elm")
    assert fleet.get_status("elm")["settings"]["storage.quota_gb"] == 8
    assert {"home": None, "key": "storage.quota_gb", "value": 8} in fleet.run("lab", "settings", "list")
    changes = [event["what"] for event in fleet.run("audit") if event["action"] == "settings"]
    assert (len(changes), changes[3], changes[5]) == (7, "elm: storage.quota_gb = 2.5", "elm: storage.quota_gb unset")


def test_box_rejects_more_features_of_the_real_voice_and_keeps_its_settings(fleet):
    fleet.provision(toml=f'{SMALL_RESERVE_TOML}[features]\nsource = "original"\nsets = ["eGeMAPSv02"]')
    fleet.sync("elm")
    for assignment in ("storage.quota_gb=8", "features.sets=ComParE_2016"):
        fleet.run("lab", "settings", "set", assignment)
        fleet.sync("elm")
    assert fleet.get_status("elm")["settings"] == {"storage.quota_gb": 8}
    assert fleet.get_records()["elm"]["settings_state"] == "rejected"
    fleet.run("lab", "settings", "unset", "features.sets")
    fleet.sync("elm")
    assert fleet.get_records()["elm"]["settings_state"] == "applied"


def test_study_refuses_invalid_values(fleet):
    fleet.provision()
    for assignment, message in [
        ("method=pitch", "cannot be set remotely"),
        ("storage.quota_gb", "expected KEY=VALUE"),
        ("storage.quota_gb=-1", "storage.quota_gb"),
        ("storage.quota_gb=1,5", "storage.quota_gb"),
        ("storage.quota_gb=null", "no value"),
        ("features.sets=compare", "did you mean 'ComParE_2016'"),
        ("resident.quiet_hours=22-7", "22:00-07:00"),
    ]:
        with pytest.raises(SottovoceError, match=message):
            fleet.run("lab", "settings", "set", "sync.free_clips=True", assignment)
    assert fleet.run("lab", "settings", "list") == []


def test_box_refuses_every_key_that_bears_on_privacy():
    settings = msgspec.to_builtins(Config())
    values = {
        f"{name}.{key}": value
        for name, table in settings.items()
        if isinstance(table, dict)
        for key, value in table.items()
    }
    values |= {name: value for name, value in settings.items() if not isinstance(value, dict)}
    accepted_keys = set()
    for key, value in values.items():
        try:
            remote_settings.overlay_settings(Config(), {key: value})
        except ConfigError as error:
            assert "cannot be set remotely" in str(error)
        else:
            accepted_keys.add(key)
    assert accepted_keys - {key for key in values if key.startswith("storage.")} == {
        *("analysis.queue_s", "analysis.timeout_s", "capture.silent_s", "capture.stall_s", "features.sets"),
        *("keep_clips", "resident.quiet_hours", "segments.margin_db", "sync.free_clips", "updates.timeout_s"),
    }


limits = st.fixed_dictionaries(
    {
        "keep_clips": st.booleans(),
        "storage.retention_days": st.integers(0, 3),
        "storage.clip_minutes_per_day": st.integers(0, 3),
        "storage.clips_until": st.dates().map(str),
        "resident.quiet_hours": st.lists(st.sampled_from(["22:00-07:00", "13:00-14:00"])),
    }
)


@given(limits, limits)
def test_remote_limits_only_tighten_local_ones(local_values, remote_values):
    local = override_config(Config(), **{key.replace(".", "__"): value for key, value in local_values.items()})
    effective = remote_settings.get_values(remote_settings.overlay_settings(local, remote_values), local_values)
    for values in (local_values, remote_values):
        assert set(effective["resident.quiet_hours"]) >= set(values["resident.quiet_hours"])
        for key in ("keep_clips", "storage.clips_until"):
            assert effective[key] <= values[key]
        for key in ("storage.retention_days", "storage.clip_minutes_per_day"):
            assert (effective[key] or 99) <= (values[key] or 99)
