"""A web server, an SSH server and a study's repository, all real and on loopback."""

import getpass
import http.server
import shutil
import socket
import subprocess
import threading
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np

from sottovoce.analysis.emotion import EmotionSettings
from sottovoce.inference.bundle import BUILT_IN_DIRECTORY, Bundle
from sottovoce_lab.export import bundles, tflite_builder
from sottovoce_study.publishing.repository import Repository
from support import find_free_port, wait_until


class StaticHttpServer(http.server.ThreadingHTTPServer):
    """Serves `directory`. `intercept_request(handler)` returns True if it has answered a request itself."""

    def __init__(self, directory):
        self.requested_paths, self.intercept_request = [], lambda _: False

        class Handler(http.server.SimpleHTTPRequestHandler):
            def do_GET(handler):
                self.requested_paths.append(handler.path)
                with suppress(ConnectionError):
                    self.intercept_request(handler) or http.server.SimpleHTTPRequestHandler.do_GET(handler)

            def log_message(*_):
                pass

        super().__init__(("127.0.0.1", 0), lambda *arguments: Handler(*arguments, directory=directory))
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def close(self):
        self.shutdown()
        self.server_close()


def create_constant_bundle(directory, label, width=1536):
    """Writes the built-in bundle, with an emotion model of `width` inputs that always predicts `label`."""
    shutil.copytree(BUILT_IN_DIRECTORY, directory, dirs_exist_ok=True)
    model = tflite_builder.build_linear_model(
        np.zeros(width), np.ones(width), np.zeros((3, width)), np.array([len(label), 0.0, -1.0])
    )
    bundles.write_model(directory, "emotion", model, EmotionSettings([label, "other"], 0.4, has_dimensions=False))
    return directory


def publish_bundle(study_directory, bundle=None, days=90, keys="keys"):
    repository = Repository(study_directory / "repository", study_directory / keys)
    if bundle:
        repository.plan.default = repository.add_bundle(Bundle(bundle))
    repository.sign_metadata(days)
    return repository.plan.default


@contextmanager
def run_sftp_server(directory, denied="", is_forced=True):
    """Yields an ssh_config in which the host "study" is an SFTP-only server. It refuses the request `denied`."""
    for name in ("host", "user"):
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", directory / name], check=True)
    with suppress(OSError):
        Path("/run/sshd").mkdir(exist_ok=True)  # sshd requires it when run as root
    port, host_key = find_free_port(), (directory / "host.pub").read_text()
    (directory / "known_hosts").write_text(f"[127.0.0.1]:{port} {host_key}")
    (directory / "ssh_config").write_text(
        f"Host study\nHostName 127.0.0.1\nPort {port}\nUser {getpass.getuser()}\n"
        f"IdentityFile {directory}/user\nUserKnownHostsFile {directory}/known_hosts\n"
    )
    command = f"internal-sftp{denied and f' -P {denied}'}" if is_forced else "none"
    (directory / "sshd_config").write_text(
        f"ListenAddress 127.0.0.1:{port}\nHostKey {directory}/host\nAuthorizedKeysFile {directory}/user.pub\n"
        "StrictModes no\nPidFile none\nPasswordAuthentication no\n"
        f"Subsystem sftp internal-sftp\nForceCommand {command}\n"
    )

    def is_listening():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with subprocess.Popen(["/usr/sbin/sshd", "-D", "-f", directory / "sshd_config"]) as server:
        try:
            wait_until(is_listening)
            yield directory / "ssh_config"
        finally:
            server.kill()
