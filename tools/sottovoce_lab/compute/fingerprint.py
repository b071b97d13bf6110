"""Hashes the source code that a function can reach, for the keys of caches and checkpoints."""

import ast
import hashlib
import importlib.util
import inspect
import sysconfig
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path
from typing import Any

_STANDARD_LIBRARY = Path(sysconfig.get_path("stdlib"))
_PACKAGE_DIRECTORY_NAMES = {"site-packages", "dist-packages"}  # an environment can have several, through .pth files


def fingerprint_code(function: Callable[..., Any]) -> str:
    """Returns a hash of the module that defines `function` and of all modules that it imports, directly or not.

    For a closure, partial or bound method, the modules of the functions and objects that it holds count too. So does
    a script beside a module that names it. Comments, formatting, and libraries outside this project do not count.
    """
    pending = set(_find_defining_modules(function, set()))
    visited = set[str]()
    digests = list[str]()
    while pending:
        visited.add(module_name := pending.pop())
        if path := _find_source_file(module_name):
            package = module_name if path.name == "__init__.py" else module_name.rpartition(".")[0]
            digest, imports, strings = _analyse_source(path.read_bytes(), package)
            scripts = (sibling for sibling in path.parent.iterdir() if sibling.name in strings and sibling.is_file())
            digests += [digest, *(hashlib.sha256(script.read_bytes()).hexdigest() for script in scripts)]
            pending |= imports - visited
    return hashlib.sha256("".join(sorted(digests)).encode()).hexdigest()[:16]


def _find_defining_modules(value: object, visited_ids: set[int]) -> Iterator[str]:
    if id(value) in visited_ids:
        return
    visited_ids.add(id(value))
    yield getattr(value, "__module__", None) or type(value).__module__
    captured: list[object] = []
    if isinstance(value, partial):
        captured = [value.func, *value.args, *value.keywords.values()]
    elif inspect.ismethod(value):
        captured = [value.__func__, value.__self__]
    elif inspect.isfunction(value):
        captured = list(inspect.getclosurevars(value).nonlocals.values())
    for member in captured:
        yield from _find_defining_modules(member, visited_ids)


def _find_source_file(module_name: str) -> Path | None:
    """Returns None for a library, or for a name that is not a module. It imports nothing."""
    top_level_name, *submodule_names = module_name.split(".")
    try:
        spec = importlib.util.find_spec(top_level_name)
    except ValueError:  # __main__, when it is a script
        return None
    if not (spec and spec.origin and spec.origin.endswith(".py")):
        return None
    path = Path(spec.origin)
    is_library = path.is_relative_to(_STANDARD_LIBRARY) or _PACKAGE_DIRECTORY_NAMES.intersection(path.parts)
    if is_library and not top_level_name.startswith("sottovoce"):
        return None
    if not submodule_names:
        return path
    stem = path.parent.joinpath(*submodule_names)
    return next((file for file in (stem.with_suffix(".py"), stem / "__init__.py") if file.is_file()), None)


@cache
def _analyse_source(source: bytes, package: str) -> tuple[str, frozenset[str], frozenset[str]]:
    """Returns a hash of the syntax tree, the names that may be imported modules, and the string literals."""
    tree = ast.parse(source)
    imports = set[str]()
    strings = set[str]()
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            imports.update(alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            parent = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            imports.update([parent, *(f"{parent}.{alias.name}" for alias in node.names)])
        elif isinstance(node, ast.Constant) and isinstance(node.value, str):
            strings.add(node.value)
    return hashlib.sha256(ast.dump(tree).encode()).hexdigest(), frozenset(imports), frozenset(strings)
