"""How the analysis child and the feature child start."""

from msgspec import Struct

from sottovoce.config import Config
from sottovoce.errors import ModelError, SottovoceError
from sottovoce.system.child import ChildProcess

START_TIMEOUT_S = 120


class StartupReport(Struct):
    """A child's reply to its first message, which is the Config."""

    versions: dict[str, str] = {}
    error: str = ""

    @classmethod
    def from_error(cls, error: Exception) -> StartupReport:
        return cls(error=str(error) if isinstance(error, SottovoceError) else repr(error))


def configure_child(child: ChildProcess, config: Config) -> StartupReport:
    """Sends `config` to a new `child`, and waits until it is ready. Closes it and raises ModelError if it fails."""
    try:
        child.send(config, START_TIMEOUT_S)
        report: StartupReport = child.receive(StartupReport, START_TIMEOUT_S)
    except (TimeoutError, ConnectionError) as error:
        report = StartupReport(error=f"analysis could not start: {error}")
    if report.error:
        child.close()
        raise ModelError(report.error)
    return report
