import json
from contextlib import closing

import pytest
from click.testing import CliRunner

from samples import run_in_process
from sottovoce.cli import app
from sottovoce.config import load_config
from sottovoce.storage.store import Store
from sottovoce_study.provisioning import source_archive
from support import SMALL_RESERVE_TOML


class Fleet:
    """A study whose boxes are provisioned by `lab provision`, and sync to a directory."""

    def __init__(self, root):
        self.root, self.path, self.cards = root, root / "study", root / "cards"
        (root / "inbox").mkdir()
        self.public_key = run_in_process("lab", "key", root / "study.key")[0]["public_key"]

    def run(self, *arguments):
        return run_in_process(*arguments, "--data", self.path)

    def provision(
        self, rows="elm,P1,Europe/London\noak,P2,Europe/London", *options, header="", toml=SMALL_RESERVE_TOML
    ):
        (roster := self.root / "roster.csv").write_text(f"home,participant,timezone{header}\n{rows}\n")
        (template := self.root / "template.toml").write_text(toml)
        defaults = "--key", self.root / "study.key", "--destination", self.root / "inbox", "--template", template
        return self.run("lab", "provision", roster, "--out", self.cards, *defaults, *options)

    def get_box_options(self, home):
        return "--config", self.cards / home / "config.toml", "--data", self.root / home

    def get_box_config(self, home):
        return load_config(*self.get_box_options(home)[1::2])

    def sync(self, home):
        """The box of `home` syncs, and the study collects."""
        if not (self.root / home).exists():
            with closing(Store(self.get_box_config(home))):
                pass
        run_in_process("sync", *self.get_box_options(home))
        self.run("lab", "collect", self.root / "inbox", "--key", self.root / "study.key")

    def get_status(self, home):
        return self._run_unchecked("status", *self.get_box_options(home))[0]

    def get_records(self, *options):
        return {record["home"]: record for record in self._run_unchecked("lab", "fleet", "--data", self.path, *options)}

    @staticmethod
    def _run_unchecked(*arguments):
        result = CliRunner().invoke(app, [*map(str, arguments), "--json"], catch_exceptions=False)
        return [json.loads(line) for line in result.stdout.splitlines()]


@pytest.fixture
def fleet(tmp_path, monkeypatch):
    monkeypatch.setattr(source_archive, "build_source_archive", lambda: b"archive")
    return Fleet(tmp_path)
