"""A device's clock, which can be wrong, step, and reboot."""

from dataclasses import dataclass

from samples import NOON
from sottovoce import clock
from sottovoce.storage.timeline import CaptureInterval


@dataclass
class FakeClock:
    true_time: float = NOON
    uptime_s: float = 100
    error_s: float = 0
    is_synchronised: bool = False
    boot_count: int = 1

    def install(self, monkeypatch):
        monkeypatch.setattr(clock, "get_time", lambda: self.true_time + self.error_s)
        monkeypatch.setattr(clock, "get_uptime_s", lambda: self.uptime_s)
        monkeypatch.setattr(clock, "get_boot_id", lambda: f"boot{self.boot_count}")
        monkeypatch.setattr(clock, "is_synchronised", lambda: self.is_synchronised)
        return self

    def advance(self, duration_s):
        self.true_time += duration_s
        self.uptime_s += duration_s

    def reboot(self, off_s):
        self.true_time, self.uptime_s, self.boot_count = self.true_time + off_s + 30, 30, self.boot_count + 1

    def synchronise(self):
        self.error_s, self.is_synchronised = 0, True

    def capture_speech(self, duration_s=2):
        """Lets that time pass. Returns a function that dates the audio by the clock of that later moment."""
        self.advance(1)
        start_uptime_s = self.uptime_s
        self.advance(duration_s + 1)

        def get_interval():
            start = clock.get_time() - self.uptime_s + start_uptime_s
            return CaptureInterval(start, start + duration_s, clock.get_boot_id(), start_uptime_s)

        return get_interval
