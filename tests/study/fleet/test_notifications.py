"""`lab fleet --notify` and the workstation's units, against mail and HTTP servers on loopback."""

import email
import http.server
import json
import os
import re
import shlex
import subprocess
import sysconfig
import threading
import time
from contextlib import closing
from pathlib import Path

import pytest
from aiosmtpd.controller import Controller

from samples import add_utterance
from sottovoce.errors import InvalidInputError, TransferError
from sottovoce.storage.store import Store
from sottovoce_study.fleet.notifications import send_changes
from support import ROOT, find_free_port


class Webhook(http.server.HTTPServer):
    def __init__(self):
        self.messages, self.status_code = [], 200

        class Handler(http.server.BaseHTTPRequestHandler):
            def do_POST(handler):
                message = json.loads(handler.rfile.read(int(handler.headers["Content-Length"])))
                self.messages += [message] if self.status_code == 200 else []
                handler.send_response(self.status_code)
                handler.end_headers()

        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"json://staff:sesame@127.0.0.1:{self.server_port}/hook"


@pytest.fixture
def webhook():
    with Webhook() as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def mail_server():
    """Yields its Apprise URL, and the list of the messages that it receives."""
    messages = []

    class Handler:
        async def handle_DATA(self, _server, _session, envelope):
            messages.append(email.message_from_bytes(envelope.content))
            return "250 OK"

    (controller := Controller(Handler(), "127.0.0.1", find_free_port(), ready_timeout=60)).start()
    yield f"mailto://127.0.0.1:{controller.port}?from=study@example.org&to=team@example.org&format=text", messages
    controller.stop()


def test_fleet_notifies_by_mail_and_http_once_for_each_change(fleet, webhook, mail_server):
    mail_url, mails = mail_server
    fleet.provision()
    for _ in range(2):
        fleet.get_records("--notify", webhook.url, "--notify", mail_url)
    (message,), (mail,) = webhook.messages, mails
    assert message["message"].splitlines() == ["elm: it has never synced", "oak: it has never synced"]
    assert (mail["Subject"], mail["To"]) == ("Sottovoce: 2 of 2 boxes need attention", "team@example.org")
    assert b"oak: it has never synced" in mail.get_payload(decode=True)
    fleet.sync("elm")
    fleet.run("lab", "retire", "oak")
    fleet.get_records("--notify", webhook.url)
    assert webhook.messages[1]["message"] == "elm: the daemon is not running"
    assert not any(b"sesame" in path.read_bytes() for path in fleet.path.rglob("*") if path.is_file())


def test_changing_figures_are_not_news_and_recovery_is(tmp_path, webhook):
    for alerts in [
        [],
        ["its card has room for 20 more days", "microphone 3 is dead"],
        ["its card has room for 19 more days", "microphone 3 is dead"],
        ["microphone 3 is dead", "microphone 4 is dead", "its card has room for 9 more days"],
        ["microphone 3 is dead", "microphone 4 is dead"],
        [],
        [],
    ]:
        send_changes(tmp_path, [webhook.url], {"elm": alerts})
    assert [(message["type"], message["message"]) for message in webhook.messages] == [
        ("warning", "elm: its card has room for 20 more days; microphone 3 is dead"),
        ("warning", "elm: microphone 4 is dead"),
        (
            "success",
            "elm: resolved: its card has room for 9 more days. Still: microphone 3 is dead; microphone 4 is dead",
        ),
        ("success", "elm: well again"),
    ]


def test_message_holds_no_measure_pseudonym_or_file_name(tmp_path, webhook):
    alerts = [
        "41 % of the last week's speech was dropped as doubtful: add to the enrolment",
        "the voiceprint of r-3fa2c81d is damaged: enrol them anew, or `forget --resident r-3fa2c81d`",
        "damage was found (clips/123/123456789012345.flac: damaged): run `sottovoce check --repair`",
    ]
    send_changes(tmp_path, [webhook.url], {"elm": alerts})
    assert webhook.messages[0]["message"] == (
        "elm: much of the last week's speech was dropped as doubtful; the voiceprint is damaged; damage was found"
    )


def test_failed_delivery_is_retried_for_that_url_alone(tmp_path, webhook, mail_server):
    mail_url, mails = mail_server
    with pytest.raises(InvalidInputError, match="URL 1 is not"):
        send_changes(tmp_path, ["team@example.org"], {})
    webhook.status_code = 500
    with pytest.raises(TransferError, match=r"could not notify URL 1 \(json\)") as error:
        send_changes(tmp_path, [webhook.url, mail_url], alerts := {"elm": ["it has never synced"]})
    assert "sesame" not in str(error.value)
    webhook.status_code = 200
    send_changes(tmp_path, [webhook.url, mail_url], alerts)
    assert (len(webhook.messages), len(mails)) == (1, 1)


def run_unit(name, variables):
    """Runs the unit's ExecStart as systemd would, and returns its exit status."""
    unit = (ROOT / "systemd/workstation" / name).read_text().replace("\\\n", " ")
    command = re.search(r"^ExecStart=(.*)", unit, re.MULTILINE)[1].replace("$$", "$").replace("%H", "workstation")
    return subprocess.run(shlex.split(command), env=os.environ | variables, timeout=240).returncode


@pytest.fixture
def variables(fleet, webhook, tmp_path):
    """The contents of study.env."""
    paths = {"INBOX": tmp_path / "inbox", "KEY": tmp_path / "study.key", "STUDY": fleet.path, "SITE": tmp_path / "site"}
    others = {"SOTTOVOCE_BIN": sysconfig.get_path("scripts"), "OVERDUE": "14h", "SOTTOVOCE_NOTIFY": webhook.url}
    return {name: str(path) for name, path in paths.items()} | others


def test_workstation_succeeds_before_any_box_has_sent_a_result(fleet, webhook, variables):
    fleet.provision()
    assert run_unit("sottovoce-study.service", variables) == 0
    assert "elm: it has never synced" in webhook.messages[0]["message"]
    fleet.sync("elm")
    assert run_unit("sottovoce-study.service", variables) == 0


def test_workstation_notifies_even_if_collect_fails_and_then_reports_that_failure(fleet, webhook, variables, tmp_path):
    fleet.provision()
    with closing(Store(fleet.get_box_config("elm"))) as store:
        add_utterance(store, time.time() - 60)
    fleet.sync("elm")
    example = (ROOT / "systemd/workstation/study.env").read_text()
    assert set(re.findall(r"^(\w+)=", example, re.MULTILINE)) == variables.keys()
    assert run_unit("sottovoce-study.service", variables | {"INBOX": str(tmp_path / "unmounted")}) == 1
    assert "oak: it has never synced" in webhook.messages[0]["message"]
    assert run_unit("sottovoce-study.service", variables) == 0
    assert "it has never synced" in Path(variables["SITE"], "index.html").read_text()
    assert run_unit("sottovoce-study-failed.service", variables) == 0
    assert [message["type"] for message in webhook.messages] == ["warning", "failure"]


@pytest.mark.parametrize(("health", "reason"), [({}, "sent since"), ({"problems": 3}, "health report is malformed")])
def test_incomplete_or_malformed_health_report_does_not_stop_the_alerts(fleet, webhook, health, reason):
    fleet.provision()
    fleet.sync("elm")
    (fleet.path / "homes/elm/contact.json").write_text(json.dumps({"time": 1e9, "health": health}))
    fleet.run("lab", "fleet", "--notify", webhook.url, "--exit-zero")
    assert reason in webhook.messages[0]["message"]
