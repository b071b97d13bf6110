"""The daemon connects only to what its settings name."""

import os
import re
import signal
import socket
import subprocess
import sys
from pathlib import Path

from support import MAN, find_child_pids, get_demo_slots, run_sottovoce, simulate_array, wait_until, write_audio


def test_daemon_with_an_onnx_model_connects_only_to_its_broker(box, tmp_path, onnx_verifier, create_options):
    speaker_toml = f"[speaker]\nmodel = '{onnx_verifier}'\n"
    voice_file = write_audio(tmp_path / "voice.wav", get_demo_slots(*MAN))
    run_sottovoce("enrol", "Alf", voice_file, *create_options(speaker_toml))
    strace = [
        *["strace", "-f", "--seccomp-bpf", "-e", "trace=connect,sendto,sendmsg,sendmmsg,getsockname", "-s", "0", "-o"],
        tmp_path / "trace",
    ]
    with socket.create_server(("127.0.0.1", 0)) as broker:
        port = broker.getsockname()[1]
        toml = f"{speaker_toml}[mqtt]\nhost = '127.0.0.1'\nport = {port}\ntls = false"
        environment = {"ORT_DISABLE_TELEMETRY": "0", "XDG_CACHE_HOME": str(tmp_path / ".cache")}
        box.start(toml, "--source", "-", prefix=strace, env=environment, stdin=subprocess.PIPE)
        box.process.stdin.write(simulate_array(get_demo_slots(*MAN[:2])).tobytes())
        wait_until(lambda: (today := box.get_status().today).stored or today.dropped)
        (daemon_pid,) = find_child_pids(box.process.pid, "sottovoce")
        (worker_pid,) = find_child_pids(daemon_pid, "analysis_server")
        assert "onnxruntime" in Path(f"/proc/{worker_pid}/maps").read_text()
        os.kill(daemon_pid, signal.SIGTERM)
        assert box.process.wait(60) == 0
    trace = (tmp_path / "trace").read_text()
    addresses = set(re.findall(address_pattern := r"\{sa_family=AF_INET.*?\}", trace))
    own_addresses = set(re.findall(f"getsockname.*?({address_pattern})", trace))  # paho connects a socket pair
    assert addresses - own_addresses == {
        f'{{sa_family=AF_INET, sin_port=htons({port}), sin_addr=inet_addr("127.0.0.1")}}'
    }
    assert not (tmp_path / ".cache/Microsoft").exists()  # where ONNX Runtime's telemetry keeps a device id


def test_each_package_disables_telemetry_before_its_modules_load():
    for package in ("sottovoce", "sottovoce_lab"):
        script = f"import os, {package}; assert os.environ['ORT_DISABLE_TELEMETRY'] == '1'"
        subprocess.run([sys.executable, "-c", script], env=os.environ | {"ORT_DISABLE_TELEMETRY": "0"}, check=True)
