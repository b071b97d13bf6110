"""No box and no study's workstation needs a compiler."""

import re
import tomllib

import pytest

from support import ROOT


@pytest.mark.parametrize(("machine", "excluded"), [("x86_64", set()), ("aarch64", {"praat-parselmouth"})])
def test_every_library_up_to_the_extra_lab_has_a_linux_wheel(machine, excluded):
    packages = {package["name"]: package for package in tomllib.loads((ROOT / "uv.lock").read_text())["package"]}
    pending, visited = [("sottovoce", ("lab",))], set()
    while pending:
        visited.add(current := pending.pop())
        package = packages[current[0]]
        optional = [dependency for extra in current[1] for dependency in package["optional-dependencies"][extra]]
        for dependency in [*package.get("dependencies", []), *optional]:
            requirement = dependency["name"], tuple(dependency.get("extra", ()))
            if requirement not in visited:
                pending.append(requirement)
    names = {name for name, _ in visited} - {"sottovoce"} - excluded
    pattern = re.compile(rf"(none-any|manylinux.*{machine})\.whl$")
    assert "ruptures" in names
    assert [
        name for name in names if not any(pattern.search(wheel["url"]) for wheel in packages[name].get("wheels", []))
    ] == []
