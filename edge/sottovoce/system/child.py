"""A child process that can be killed when a library hangs in it."""

import ctypes
import os
import signal
import socket
import subprocess
import sys

from sottovoce.system.channel import Channel

_PR_SET_PDEATHSIG = 1


class ChildProcess(Channel):
    """Runs `python -m module`. The kernel kills it when the thread that started it exits."""

    def __init__(self, module: str) -> None:
        parent_socket, child_socket = socket.socketpair()
        with child_socket:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", module],
                stdin=child_socket.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,  # ALSA and Praat log noise; errors use the channel
                process_group=0,  # Ctrl-C reaches only the parent, which finishes the current segment
            )
        super().__init__(parent_socket)

    def close(self) -> None:
        """Kills the child's process group. The wait has a timeout, since a driver can block a process indefinitely."""
        super().close()
        if self._process.returncode is None:
            os.killpg(self._process.pid, signal.SIGKILL)
        try:
            self._process.wait(2)
        except subprocess.TimeoutExpired:
            return


def connect_to_parent() -> Channel:
    """Returns the child's end of the channel, and makes the child exit when its parent does."""
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    return Channel(socket.socket(fileno=os.dup(0)))
