import getpass
import io
import re
import shutil
import subprocess
import tarfile
import tomllib

import openpyxl
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from servers import run_sftp_server
from sottovoce import __version__
from sottovoce.errors import ConflictError, InvalidInputError, NotFoundError
from sottovoce_study.provisioning import cloud_config, source_archive
from sottovoce_study.provisioning.roster import Home, WifiNetwork, read_roster
from support import ROOT

WIFI_COLUMNS = ",room,Wi-Fi SSID,Wi-Fi password"


def read_user_data(fleet, home):
    text = (fleet.cards / home / "user-data").read_text()
    assert text.startswith("#cloud-config\n")
    document = yaml.safe_load(text)
    return document, {file["path"]: file for file in document["write_files"]}


def test_each_box_gets_its_own_settings_and_keys_and_never_the_studys_secret(fleet, tmp_path):
    fleet.run("lab", "publish", "--software", "--repo", tmp_path / "www", "--keys", tmp_path / "offline")
    (tmp_path / "www/root.json").write_text("{}")
    rows = "007,P1,europe/berlin,Küche,Fritz!Box,pass word\\1\nOak_2,P2,UTC,,,\n007,P3,,,,"
    fleet.provision(rows, "--repo", tmp_path / "www", "--url", "https://127.0.0.1/www", header=WIFI_COLUMNS)
    config = fleet.get_box_config("007")
    assert (config.home.id, config.home.room, config.sync.public_key) == ("007", "Küche", fleet.public_key)
    assert (config.storage.reserve_mb, config.updates.software_root) == (1, "")
    (document, files), (other_document, other_files) = (read_user_data(fleet, home) for home in ("007", "Oak_2"))
    assert (document["timezone"], other_document["hostname"]) == ("Europe/Berlin", "sottovoce-oak-2")
    assert ["raspi-config", "nonint", "do_wifi_country", "DE"] in document["runcmd"]
    assert files[config.updates.root]["content"] == "{}"
    assert "--participant P3" in files["/etc/motd"]["content"]
    secret_files = {path: file["content"] for path, file in files.items() if file["permissions"] == "0600"}
    assert "psk=pass\\sword\\\\1\n" in secret_files.pop("/etc/NetworkManager/system-connections/sottovoce.nmconnection")
    assert len(secret_files) == 2
    assert all(content != other_files[path]["content"] for path, content in secret_files.items())
    assert not any(b"AGE-SECRET" in path.read_bytes() for path in fleet.cards.rglob("*") if path.is_file())
    assert (fleet.cards / "007").stat().st_mode & 0o077 == 0

    fleet.provision(
        rows, "--repo", tmp_path / "www", "--url", "http://127.0.0.1", "--software-updates", header=WIFI_COLUMNS
    )
    _, files = read_user_data(fleet, "007")
    software_root = files[fleet.get_box_config("007").updates.software_root]["content"]
    assert software_root == (tmp_path / "www/software/root.json").read_text()
    assert all(files[path]["content"] == content for path, content in secret_files.items())
    assert len(fleet.run("lab", "devices")) == 2


def test_expected_homes_are_listed_until_they_sync_or_retire(fleet):
    fleet.provision()
    assert [record["reasons"] for record in fleet.get_records().values()] == 2 * [["it has never synced"]]
    fleet.sync("elm")
    records = fleet.get_records()
    assert (records["elm"]["software_version"], records["oak"]["software_version"]) == (__version__, None)
    assert (records["elm"]["reasons"], records["oak"]["reasons"]) == (
        ["the daemon is not running"],
        ["it has never synced"],
    )
    assert [device["key"] for device in fleet.run("lab", "devices")] == 2 * ["provisioned"]
    with pytest.raises(NotFoundError, match="did you mean 'oak'"):
        fleet.run("lab", "retire", "Oaks")
    fleet.run("lab", "retire", "elm", "oak")
    assert [(record["retired"], record["reasons"]) for record in fleet.get_records().values()] == 2 * [(True, [])]
    assert fleet.provision() == []
    fleet.run("lab", "retire", "oak", "--undo")
    assert fleet.get_records()["oak"]["reasons"]


def test_lost_box_is_replaced_as_the_checklist_says(fleet, tmp_path):
    fleet.provision()
    fleet.sync("elm")
    fleet.run("lab", "devices", "revoke", "elm")
    for directory in (fleet.cards / "elm", tmp_path / "elm"):
        shutil.rmtree(directory)
    fleet.provision("elm,P1,Europe/London")
    fleet.run("lab", "settings", "set", "storage.quota_gb=3")
    for _ in range(2):
        fleet.sync("elm")
    assert fleet.get_records()["elm"]["settings"] == {"storage.quota_gb": 3}


def test_generated_keys_and_ssh_config_give_sftp_and_no_shell(fleet, tmp_path):
    (server_directory := tmp_path / "server").mkdir()
    with run_sftp_server(server_directory, is_forced=False) as client_config:
        port = re.search(r"Port (\d+)", client_config.read_text())[1]
        address = f"{getpass.getuser()}@127.0.0.1"
        options = "--destination", f"{address}:{tmp_path}/inbox", "--host-key", server_directory / "host.pub"
        fleet.provision("elm,P1,UTC\noak,P2,UTC", *options)
        fleet.run("lab", "retire", "oak")
        fleet.provision("elm,P1,UTC", *options)
        assert (fleet.cards / "authorized_keys").stat().st_mode & 0o777 == 0o644
        (server_directory / "user.pub").write_text((fleet.cards / "authorized_keys").read_text())

        def run_as_box(home, program, *arguments):
            (etc := tmp_path / f"etc-{home}").mkdir(exist_ok=True)
            for path, file in read_user_data(fleet, home)[1].items():
                (copy := etc / path.rpartition("/")[2]).write_text(file["content"].replace("/etc/sottovoce", str(etc)))
                copy.chmod(int(file["permissions"], 8))
            command = [program, "-F", etc / "ssh_config", f"-oPort={port}", "-oBatchMode=yes", address, *arguments]
            return subprocess.run(command, input="", capture_output=True, text=True, timeout=60)

        assert run_as_box("elm", "sftp").returncode == 0
        run_as_box("elm", "ssh", f"touch {tmp_path}/shell")
        assert not (tmp_path / "shell").exists()
        assert "Permission denied" in run_as_box("oak", "sftp").stderr


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("elm,P1,London,,,", "line 2: unknown timezone 'London'; expected a name such as 'Europe/London'"),
        ("elm,P1,GMT,,,", "unknown timezone 'GMT'"),
        ("elm,,UTC,,,", "participant is empty"),
        ("../elm,P1,UTC,,,", "home.id"),
        ("elm,P1,UTC,,,\noak,p1,UTC,,,", "line 3: participant 'p1' is on line 2 too"),
        ("elm,P1,UTC,,,\nElm,P2,UTC,,,", "another spelling"),
        ("elm,P1,UTC,,,\nelm,P2,Europe/Paris,,,", "earlier row"),
        ("elm,P1,Europe/London,,net,1234567", "wifi_password has 7 characters"),
        ("elm,P1,Europe/London,,net,1.23457E+19", "rounded by the spreadsheet"),
        ("elm,P1,Europe/London,,,password1", "wifi_ssid is empty"),
        ("elm,P1,Europe/London,,my\xa0net,password1", "no-break space"),
        ("elm,P1,UTC,,net,password1", "wifi_country"),
        ("", "has 0 homes"),
    ],
)
def test_invalid_roster_names_the_cause_and_writes_nothing(fleet, rows, message):
    with pytest.raises(InvalidInputError, match=re.escape(message)):
        fleet.provision(rows, header=WIFI_COLUMNS)
    assert not (fleet.cards.exists() or fleet.path.exists())


def test_invalid_options_are_refused(fleet, tmp_path):
    for options, error_type, message in [
        (["--destination", "inbox"], InvalidInputError, "absolute path"),
        (["--destination", "127.0.0.1:inbox"], InvalidInputError, "user name"),
        (["--software-updates"], InvalidInputError, "need --repo"),
        (["--repo", tmp_path / "www"], NotFoundError, "root.json does not exist"),
        (["--login-key", tmp_path / "study.key"], InvalidInputError, "expected SSH public keys"),
        (["--key", tmp_path / "roster.csv"], InvalidInputError, "expected one key"),
    ]:
        with pytest.raises(error_type, match=message):
            fleet.provision("elm,P1,UTC", *options)
    assert not fleet.cards.exists()
    fleet.provision("elm,P1,UTC", "--key", fleet.public_key)
    with pytest.raises(ConflictError, match="one spelling"):
        fleet.provision("Elm,P1,UTC")


def test_workbook_with_numeric_cells_and_other_columns_is_read(tmp_path):
    workbook = openpyxl.Workbook()
    workbook.active.append(["Home", "Participant ID", "Time zone", "Notes", "SSID", "Password"])
    workbook.active.append([12, 17, "America/New York", "ring first", "net", 12345678])
    workbook.save(tmp_path / "roster.xlsx")
    (home,) = read_roster(tmp_path / "roster.xlsx")
    assert home == Home("12", "America/New_York", "", WifiNetwork("net", "12345678", "US"), ())
    assert home.participants == ("17",)


@given(st.text(st.characters(exclude_categories=["Cc", "Cs"]), min_size=1, max_size=30))
def test_text_from_the_roster_stays_text(text):
    home = Home("no", "UTC", text, WifiNetwork(text, text, "NO"), ("P1",))
    document = yaml.safe_load(cloud_config.build_user_data(home, cloud_config.FleetTemplate({}), {}))
    connection, config = (file["content"] for file in document["write_files"][:2])
    assert tomllib.loads(config)["home"] == {"id": "no", "room": text}
    assert bytes(map(int, re.search(r"ssid=(.*);", connection)[1].split(";"))).decode() == text
    assert ["raspi-config", "nonint", "do_wifi_country", "NO"] in document["runcmd"]


def test_source_archive_holds_what_the_installer_needs():
    with tarfile.open(fileobj=io.BytesIO(source_archive.build_source_archive())) as archive:
        for name in ("uv.lock", "pyproject.toml", "models/bundle.json", "edge/sottovoce/demo.flac", "config.toml"):
            assert archive.extractfile(name).read() == (ROOT / name).read_bytes()
        assert archive.getmember("systemd/install.sh").mode == 0o755
        assert not [name for name in archive.getnames() if "__pycache__" in name]
