"""Merges openSMILE's feature sets into one graph, without duplicate or unused components.

An openSMILE config is a data-flow graph: each component reads named buffers ("levels") and writes one. This is common
subexpression elimination on those graphs. Starting from each set's functionals, a component's inputs are added first
and renamed; two components with the same type, options and renamed inputs are then merged. For example:

    set A:  wave -> frames(20 ms) -> spectrum -> loudness -> functionals
    set B:  wave -> frames(20 ms) -> spectrum -> MFCC     -> functionals

    merged: wave -> l0: frames -> l1: spectrum -+-> l2: loudness -> l3: functionals -+-> out
                                                +-> l4: MFCC     -> l5: functionals -+

B's framer has A's options and input, so it is l0 again, which makes B's spectrum l1. A component that leads to no
functionals is never visited, and so is omitted.
"""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from sottovoce.audio import SAMPLE_RATE

Component = dict[str, str]  # its options, and its "type"
_BUFFER_OPTION_PREFIX, _BUFFER_LENGTH_OPTION = "writer.levelconf.", "writer.levelconf.nT"
_DEFAULT_OPTIONS = {"cTransformFFT": {"zeroPadSymmetric": "1"}}  # explicit in one set and implicit in another
_SOURCE = {
    "type": "cExternalAudioSource",
    "writer.dmLevel": "wave",
    f"{_BUFFER_OPTION_PREFIX}growDyn": "1",
    f"{_BUFFER_OPTION_PREFIX}isRb": "0",
    "sampleRate": str(SAMPLE_RATE),
}


def _read_config_lines(config_path: Path, include_paths: dict[str, Path]) -> Iterator[str]:
    """Yields the lines without comments and with includes expanded.

    An include option has a default path only where it first appears, so `include_paths` records it by option name.
    """
    for line in map(str.strip, re.sub(r"(?ms)^/\*.*?\*/", "", config_path.read_text("latin-1")).splitlines()):
        if option := re.match(r"\\\{\\cm\[(\w+)(?:\{(.*?)\})?", line):
            if option[1] not in ("source", "sink"):
                include_path = include_paths.setdefault(option[1], config_path.parent / str(option[2]))
                yield from _read_config_lines(include_path, include_paths)
        elif line.startswith("\\{"):
            yield from _read_config_lines(config_path.parent / line[2:-1], include_paths)
        elif line and line[0] not in ";/":
            yield line


def _parse_components(config_path: Path) -> dict[str, Component]:
    """Returns the components by output level."""
    components: list[Component] = []
    for line in _read_config_lines(config_path, {}):
        if section := re.fullmatch(r"\[\w+:(\w+)\]", line):
            components.append({"type": section[1], **_DEFAULT_OPTIONS.get(section[1], {})})
        else:
            option, _, value = line.partition("=")
            components[-1][option.strip()] = value.strip()
    return {component.pop("writer.dmLevel"): component for component in components if "writer.dmLevel" in component}


class ComponentGraph:
    """A graph from the source `in` to the sink `out`, which reads the functionals of each config in order."""

    def __init__(self, config_paths: Iterable[Path]) -> None:
        self._components: dict[frozenset[tuple[str, str]], Component] = {}  # by options
        self._monitors: dict[str, Component] = {}  # by instance name
        self._output_levels = ";".join(self._add_functionals(_parse_components(path)) for path in config_paths)

    def limit_harmonics(self, harmonic_count: int, sink: Component) -> None:
        """Searches for `harmonic_count` harmonics only, and sends each frame's pitch and three formants to `sink`."""
        for component in self._components.values():
            if component["type"] == "cHarmonics":
                component["nHarmonics"] = str(harmonic_count)
                pitch_level, formant_level, _ = component["reader.dmLevel"].split(";")
                self._monitors["formants"] = {
                    "type": "cDataSelector",
                    "reader.dmLevel": f"{pitch_level};{formant_level}",
                    "writer.dmLevel": "formants",
                    "selected": "F0final;formantFreqLpc[1];formantFreqLpc[2];formantFreqLpc[3]",
                }
                self._monitors["formants_out"] = sink | {"reader.dmLevel": "formants"}

    def render_config(self, sink: Component) -> str:
        """Returns the text of an openSMILE config in which `sink` is `out`."""
        instances = {
            "in": _SOURCE,
            **{component["writer.dmLevel"]: component for component in self._components.values()},
            **self._monitors,
            "out": sink | {"reader.dmLevel": self._output_levels},
        }
        lines = ["[componentInstances:cComponentManager]", "instance[dataMemory].type=cDataMemory"]
        lines += [f"instance[{name}].type={component['type']}" for name, component in instances.items()]
        for name, component in instances.items():
            lines.append(f"[{name}:{component['type']}]")
            lines += [f"{option}={value}" for option, value in component.items() if option != "type"]
        return "\n".join(lines) + "\n"

    def _add_functionals(self, components: dict[str, Component]) -> str:
        """Skips a final cVectorConcat, which names all its values in quadratic time at every reset."""
        is_concatenated = components["func"]["type"] == "cVectorConcat"
        levels = components["func"]["reader.dmLevel"] if is_concatenated else "func"
        return self._add_writers(components, levels, {"wave": "wave"})

    def _add_writers(self, components: dict[str, Component], level_list: str, new_names: dict[str, str]) -> str:
        """Recursively adds the components that write the levels in `level_list`, and returns that list renamed."""
        levels = re.findall(r"\w+", level_list)
        for level in levels:
            if level in new_names:
                continue
            buffer_options = {
                option: value for option, value in components[level].items() if option.startswith(_BUFFER_OPTION_PREFIX)
            }
            options = {
                option: self._add_writers(components, value, new_names) if option.endswith(".dmLevel") else value
                for option, value in components[level].items()
                if option not in buffer_options
            }
            merged = self._components.setdefault(
                frozenset(options.items()), options | {"writer.dmLevel": f"l{len(self._components)}"}
            )
            # A shared buffer must be as long as its slowest reader needs.
            if int(buffer_options.get(_BUFFER_LENGTH_OPTION, 0)) >= int(merged.get(_BUFFER_LENGTH_OPTION, 0)):
                merged |= buffer_options
            new_names[level] = merged["writer.dmLevel"]
        return ";".join(new_names[level] for level in levels)
