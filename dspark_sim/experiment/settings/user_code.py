"""Loading a user's policy so that the code that runs is the code that its digest stands for."""

import ast
import hashlib
import importlib
import site
import sys
import sysconfig
from collections.abc import Iterator
from importlib.machinery import PathFinder
from importlib.util import find_spec, resolve_name
from pathlib import Path
from types import ModuleType

_LIBRARIES = (sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages())
_loaded: dict[tuple[str, str], ModuleType] = {}  # by location and digest


def load_afresh(location: str, text: str | None) -> tuple[ModuleType, str]:
    """The module as it now stands on disk, and a digest of that. `text` is a policy file's."""
    sources = _sources(location, text)
    digest = hashlib.sha256(b"\0".join([(text or "").encode(), *sources.values()])).hexdigest()
    return load_module(location, text, digest), digest


def load_module(location: str, text: str | None, digest: str) -> ModuleType:
    """Once for each digest. Edited modules that this process imported earlier are read again."""
    if (location, digest) not in _loaded:
        for name in _sources(location, text):
            sys.modules.pop(name, None)
        importlib.invalidate_caches()
        # Bytecode is dated only to the second, so it could outlive a quick edit.
        usual, sys.dont_write_bytecode = sys.dont_write_bytecode, True
        try:
            own = importlib.import_module(location) if text is None else _run_file(location, text)
        finally:
            sys.dont_write_bytecode = usual
        _loaded[location, digest] = own
    return _loaded[location, digest]


def _run_file(path: str, text: str) -> ModuleType:
    module = ModuleType(f"dspark_sim_policy_{hashlib.sha256(text.encode()).hexdigest()[:12]}")
    module.__file__, sys.modules[module.__name__] = path, module
    exec(compile(text, path, "exec"), vars(module))
    return module


def _sources(location: str, text: str | None) -> dict[str, bytes]:
    """By name, the modules that the policy is or imports, however indirectly.

    Installed libraries are left out, unless the policy is in one. As for a script, a file's folder
    joins the import path.
    """
    pending, own_package = [location], location.partition(".")[0]
    if text is not None:
        folder = str(Path(location).resolve().parent)
        sys.path[:] = [folder, *(entry for entry in sys.path if entry != folder)]
        pending, own_package = list(_imports(text, location, "")), ""
    found: dict[str, bytes] = {}
    for name in pending:
        top, parent = name.partition(".")[0], name.rpartition(".")[0]
        if name in found or top in ("dspark_sim", "__main__") or not (file := _file_of(name)):
            continue
        if top == own_package or not str(file).startswith(_LIBRARIES):
            found[name] = file.read_bytes()
            package = name if file.stem == "__init__" else parent
            pending += [*filter(None, [parent]), *_imports(found[name], str(file), package)]
    return found


def _file_of(name: str) -> Path | None:
    """Found without importing anything."""
    folders, spec, parts = None, None, name.split(".")
    for depth in range(1, len(parts) + 1):
        spec = PathFinder.find_spec(parts[depth - 1], folders)
        if spec is None and depth == 1:  # an editable install has a finder of its own
            spec = (
                find_spec(parts[0])
                if parts[0] not in sys.modules
                else getattr(sys.modules[parts[0]], "__spec__", None)
            )
        if spec is None or (depth < len(parts) and not spec.submodule_search_locations):
            return None
        folders = list(spec.submodule_search_locations or ())
    return Path(spec.origin) if spec and spec.origin and spec.origin.endswith(".py") else None


def _imports(source: str | bytes, name: str, package: str) -> Iterator[str]:
    """Names that may be modules, from every import statement, even one inside a function."""
    for node in ast.walk(ast.parse(source, name)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and (package or not node.level):
            base = resolve_name("." * node.level + (node.module or ""), package)
            yield from (base, *(f"{base}.{alias.name}" for alias in node.names))
