"""The exception hierarchy, and the causes under which dropped audio is counted."""

from enum import StrEnum, auto


class DropCause(StrEnum):
    """Why audio was not stored. The values are keys of the stored counts."""

    NOT_SPEECH = auto()
    UNVOICED = auto()
    TOO_SHORT = auto()
    FORGOTTEN = auto()
    VISITOR = auto()
    BORDERLINE = auto()
    NARROW_BAND = auto()  # this and the next two: the gate dropped audio with this impairment
    CLIPPED = auto()
    NOISY = auto()
    OVERLAP = auto()
    LOUDSPEAKER = auto()
    CAPTURE_OVERFLOW = auto()
    BACKLOG_FULL = auto()
    STOPPED = auto()
    STORAGE_FAULT = auto()
    VOICEPRINTS_UNREADABLE = auto()
    DISGUISE_FAILED = auto()
    FEATURES_FAILED = auto()
    ANALYSIS_FAILED = auto()
    ANALYSIS_HUNG = auto()
    ANALYSIS_CRASHED = auto()

    @property
    def description(self) -> str:
        return self.replace("_", " ")

    @property
    def is_fault(self) -> bool:
        """False for audio that is dropped by design."""
        return self not in (
            DropCause.NOT_SPEECH,
            DropCause.UNVOICED,
            DropCause.TOO_SHORT,
            DropCause.FORGOTTEN,
            DropCause.OVERLAP,
            DropCause.LOUDSPEAKER,
            *GATE_CAUSES,
        )


GATE_CAUSES = DropCause.VISITOR, DropCause.BORDERLINE, DropCause.NARROW_BAND, DropCause.CLIPPED, DropCause.NOISY


class SottovoceError(Exception):
    """An error that the user must correct. The message is one line that names the cause."""


class ConfigError(SottovoceError):
    """A setting is missing or invalid."""


class InvalidInputError(SottovoceError):
    """A user's file or argument is malformed, ambiguous or over a limit."""


class NotFoundError(SottovoceError):
    """A named file, resident, home or clip does not exist."""


class ConflictError(SottovoceError):
    """The target already exists, is busy, or is in the wrong state for the operation."""


class CorruptDataError(SottovoceError):
    """Stored or received data fails its integrity check."""


class UnsupportedFormatError(SottovoceError):
    """Stored or received data has a format version that this release cannot read."""


class ConsentError(SottovoceError):
    """The participant's consent does not permit the operation."""


class AuthenticationError(SottovoceError):
    """A key, token or signature is missing or wrong."""


class StorageError(SottovoceError):
    """The data directory cannot be read or written."""


class TransferError(SottovoceError):
    """A sync destination, repository or cluster cannot be reached, or refuses the transfer."""


class AudioDeviceError(SottovoceError):
    """The microphone cannot be used."""


class ModelError(SottovoceError):
    """A model or bundle cannot be loaded, or fails its checks."""


class MissingDependencyError(SottovoceError):
    """The optional `package` is not installed. `extra` provides it."""

    def __init__(self, package: str, extra: str) -> None:
        super().__init__(package, extra)

    def __str__(self) -> str:
        package, extra = self.args
        return f"{package} is not installed; this command needs the extra '{extra}': pip install '.[{extra}]'"


class SegmentDropped(Exception):
    """One segment cannot be stored. It is counted under `cause`, and processing continues."""

    def __init__(self, cause: DropCause, detail: str = "") -> None:
        super().__init__(f"{cause.description}: {detail}" if detail else cause.description)
        self.cause = cause
        self.detail = detail
