"""Presets for the supported microphone arrays."""

from dataclasses import dataclass

Positions = tuple[tuple[float, float], ...]


@dataclass(frozen=True)
class Preset:
    device: str  # part of the ALSA name; card numbers change from boot to boot
    channels: int
    positions_mm: Positions = ()
    first_microphone: int = 0

    @property
    def microphones(self) -> slice:
        """The channels that are microphones, and not playback or the device's own mix."""
        return slice(self.first_microphone, self.first_microphone + (len(self.positions_mm) or self.channels))


_NEAR, _FAR = 20.0909, 48.5037
_CREATOR = (
    (_NEAR, -_FAR), (-_NEAR, -_FAR), (-_FAR, -_NEAR), (-_FAR, _NEAR),
    (-_NEAR, _FAR), (_NEAR, _FAR), (_FAR, _NEAR), (_FAR, -_NEAR),
)  # fmt: skip
_VOICE = (
    (0, 0), (-38.13, 3.58), (-20.98, 32.04), (11.97, 36.38),
    (35.91, 13.32), (32.81, -19.77), (5.0, -37.97), (-26.57, -27.58),
)  # fmt: skip
_RESPEAKER_6 = (-23.2, 40.1), (-46.3, 0), (-23.2, -40.1), (23.2, -40.1), (46.3, 0), (23.2, 40.1)
PRESETS = {
    "matrix-creator": Preset("MATRIXIO", 8, _CREATOR),
    "matrix-voice": Preset("MATRIXIO", 8, _VOICE),
    "respeaker-4": Preset("seeed-4mic", 4, ((-40.5, 0), (0, 40.5), (40.5, 0), (0, -40.5))),
    "respeaker-6": Preset("seeed-8mic", 8, _RESPEAKER_6),
    "respeaker-usb": Preset("ReSpeaker 4 Mic Array", 6, ((-32, 0), (0, -32), (32, 0), (0, 32)), first_microphone=1),
    "usb-microphone": Preset("USB", 1),
}


def select_preset(name: str, channels: int) -> Preset:
    """Returns the preset `name` (by default the MATRIX Creator) if it has `channels`, else one without geometry."""
    preset = PRESETS.get(name, PRESETS["matrix-creator"])
    return preset if preset.channels == channels else Preset(preset.device, channels)
