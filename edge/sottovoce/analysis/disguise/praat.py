"""The method `pitch`, from the paper: runs voice.praat in Parselmouth if installed, else in Debian's praat_nogui."""

import importlib.util
import io
import os
import shutil
import subprocess
import weakref
from contextlib import suppress
from pathlib import Path
from subprocess import PIPE, STDOUT

import soundfile

from sottovoce.audio.samples import SAMPLE_RATE, FloatArray, RawAudio
from sottovoce.errors import DropCause, NotFoundError, SegmentDropped
from sottovoce.system.memory import AnonymousFile

_PITCH_SCRIPT, _SERVER_SCRIPT = Path(__file__).with_name("voice.praat"), Path(__file__).with_name("serve.praat")
DEFAULT_EXECUTABLE = "praat_nogui"
_REQUEST = bytes(4096)  # as many bytes as Praat reads to detect a file's type


def find_engine() -> str:
    """Returns "parselmouth" or the path of a Praat executable. $SOTTOVOCE_PRAAT names one, and takes precedence."""
    configured = os.environ.get("SOTTOVOCE_PRAAT")
    if not configured and importlib.util.find_spec("parselmouth"):
        return "parselmouth"
    executable = configured or DEFAULT_EXECUTABLE
    if path := shutil.which(executable):
        return path
    raise NotFoundError(f"{executable} was not found; install it with `apt install praat`")


class PraatPitchShifter:
    """Exchanges audio with Praat through anonymous in-memory files. Not thread-safe."""

    def __init__(self) -> None:
        self._engine = find_engine()
        self._process: subprocess.Popen[bytes] | None = None
        self._files = self._input_file, self._output_file = AnonymousFile("in"), AnonymousFile("out")
        self._arguments = [str(_PITCH_SCRIPT), self._input_file.path, self._output_file.path]
        for file in self._files:
            weakref.finalize(self, file.close)

    def double_pitch(self, audio: RawAudio) -> FloatArray:
        """Returns samples of the same length. Raises SegmentDropped if Praat fails or finds no voiced frame."""
        try:
            soundfile.write(self._input_file.path, audio.samples, SAMPLE_RATE, format="WAV", subtype="FLOAT")
            if self._engine == "parselmouth":
                _run_in_parselmouth(self._arguments)
            else:
                self._run_in_subprocess()
            wav = Path(self._output_file.path).read_bytes()
        finally:
            for file in self._files:
                file.truncate(0)
        if not wav:
            raise SegmentDropped(DropCause.UNVOICED, "no voiced frame, so doubling the pitch would change nothing")
        samples: FloatArray = soundfile.read(io.BytesIO(wav), dtype="float32")[0]
        return samples

    def _run_in_subprocess(self) -> None:
        """Reuses one process, since starting Praat costs three times as much as an utterance. It exits on an error."""
        if not self._process or self._process.poll() is not None:
            command = [self._engine, "--no-pref-files", "--no-plugins", "--run", str(_SERVER_SCRIPT), *self._arguments]
            descriptors = [file.fileno() for file in self._files]
            self._process = subprocess.Popen(command, 0, stdin=PIPE, stdout=PIPE, stderr=STDOUT, pass_fds=descriptors)
            weakref.finalize(self, self._process.communicate)
        assert self._process.stdin and self._process.stdout
        with suppress(BrokenPipeError):  # the process has exited, and its output has the cause
            self._process.stdin.write(_REQUEST)
        error_line = b""
        for line in self._process.stdout:
            if line == b"done\n":
                return
            error_line = error_line or line
        self._process.wait()
        raise SegmentDropped(DropCause.DISGUISE_FAILED, error_line.decode(errors="replace").strip())


def _run_in_parselmouth(arguments: list[str]) -> None:
    import parselmouth

    try:
        parselmouth.praat.run_file(*arguments, keep_cwd=True)
    except parselmouth.PraatError as error:
        raise SegmentDropped(DropCause.DISGUISE_FAILED, str(error).partition("\n")[0]) from error
