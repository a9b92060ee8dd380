"""Finding a policy written in Python: in a file, by import path, as an entry point, or as given."""

import ast
import copy
import hashlib
import importlib
import inspect
import os
import site
import sys
import sysconfig
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import reduce
from importlib.machinery import PathFinder
from importlib.metadata import entry_points
from importlib.util import find_spec, resolve_name
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any

from dspark_sim.errors import InputError, suggest
from dspark_sim.files.disk import read_text, sha256
from dspark_sim.limits import SETTINGS_FILE
from dspark_sim.policies.protocol import DraftPolicy
from dspark_sim.policies.python import describe, name_of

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


ENTRY_POINT_GROUP = "dspark_sim.policies"


@dataclass(frozen=True)
class Named:
    """A definition that any process can find. A file's text travels with it."""

    module: str  # an import path, or the file's path
    attribute: str
    text: str | None  # of the file
    digest: str  # of its source, and of the user's other modules that it uses

    def load(self) -> Any:
        module = load_module(self.module, self.text, self.digest)
        return reduce(getattr, self.attribute.split("."), module) if self.attribute else module


@dataclass(frozen=True)
class Given:
    """An object from the caller. It may depend on anything, so its results are never reused."""

    definition: Any
    unkeyable: object = field(default_factory=object)

    def load(self) -> Any:
        return self.definition


@dataclass(frozen=True)
class Factory:
    """Makes a fresh policy from a class, from an instance, or from a function of the step."""

    source: Named | Given
    params: Mapping[str, Any]

    def __call__(self) -> DraftPolicy:
        definition, params = self.source.load(), copy.deepcopy(dict(self.params))
        policy: Any
        if inspect.isclass(definition):
            policy = definition(**params)
        elif hasattr(definition, "choose"):
            policy = copy.deepcopy(definition)
        else:
            policy = SimpleNamespace(choose=lambda step: definition(step, **params))
        own: DraftPolicy = policy
        return own


@dataclass(frozen=True)
class Dependency:
    """Code or a file that a policy reads where it runs, so another machine has its own copy."""

    location: str
    text: str | None = None  # of a policy's file, which travels with it
    is_data: bool = False

    def digests(self) -> dict[str, str]:
        """Of this machine's copies, by what a message calls them."""
        if self.is_data:
            found = {f"the file '{self.location}'": Path(self.location)}
            return {name: sha256(path) for name, path in found.items() if path.is_file()}
        importlib.invalidate_caches()
        sources = _sources(self.location, self.text).items()
        return {f"the module '{name}'": hashlib.sha256(own).hexdigest() for name, own in sources}


def dependencies_of(value: Any) -> list[Dependency]:
    """Of one object in a job, and not of those that it holds."""
    if isinstance(value, Factory):
        return [Dependency(name, is_data=True) for name in files_in(value.params)]
    if isinstance(value, Named):
        return [Dependency(value.module, value.text)]
    if inspect.isclass(value) or inspect.isfunction(value):
        is_sent_by_name = "<" not in value.__qualname__
        value = sys.modules.get(value.__module__) if is_sent_by_name else None
    if not inspect.ismodule(value) or value.__name__.partition(".")[0] == "dspark_sim":
        return []
    is_users_own = not (getattr(value, "__file__", None) or _LIBRARIES[0]).startswith(_LIBRARIES)
    return [Dependency(value.__name__)] if is_users_own else []


def files_in(params: Any) -> Iterator[str]:
    """A policy's parameter that names a file, from the current folder, may be read by it."""
    if isinstance(params, Mapping | list | tuple):
        for item in params.values() if isinstance(params, Mapping) else params:
            yield from files_in(item)
    elif isinstance(params, str) and os.path.isfile(params):  # noqa: PTH113 (it never raises)
        yield params


def find(reference: Any, folder: Path) -> Named | Given:
    """`FILE.py[:NAME]`, `MODULE:NAME`, an entry point's name, or the object itself."""
    if not isinstance(reference, str):
        return Given(reference)
    location, colon, attribute = reference.rpartition(":")
    if not colon or reference.endswith(".py"):
        location, attribute = reference, ""
    text = None
    if location.endswith(".py"):
        path = folder / Path(location).expanduser()
        location, text = str(path), read_text(path, SETTINGS_FILE)
    elif not attribute:
        location, attribute = _entry_point(reference)
    module, digest = _guarded(lambda: load_afresh(location, text), reference)
    attribute = attribute or _only_policy(module, reference)
    if not hasattr(module, first := attribute.split(".")[0]):
        names = [name for name in vars(module) if not name.startswith("_")]
        raise InputError(f"{location} defines no '{first}'. {suggest(first, names)}")
    return Named(location, attribute, text, digest)


def checked(factory: Factory, reference: Any) -> DraftPolicy:
    """One instance, made now so that mistakes show before anything is simulated."""
    name = name_of(reference)
    definition = _guarded(factory.source.load, name)
    is_instance = hasattr(definition, "choose") and not inspect.isclass(definition)
    if inspect.ismodule(definition) or not (hasattr(definition, "choose") or callable(definition)):
        raise InputError(f"'{name}' has no `choose(self, step)` and is no function. Add one.")
    if is_instance and factory.params:
        raise InputError(f"'{name}' is already made, so `params` cannot reach it. Give its class.")
    if not is_instance:
        try:
            step = [] if inspect.isclass(definition) else [None]
            inspect.signature(definition).bind(*step, **factory.params)
        except TypeError as error:
            raise InputError(
                f"'{name}' does not take these `params`: {error}. Correct them."
            ) from None
    policy: DraftPolicy = _guarded(factory, name)
    return policy


def is_users(factory: object) -> bool:
    """Whether it makes a policy whose code is not this package's."""
    source = factory.source if isinstance(factory, Factory) else None
    return not (isinstance(source, Named) and source.module.startswith("dspark_sim."))


def _guarded(load: Callable[[], Any], name: str) -> Any:
    try:
        return load()
    except (Exception, SystemExit) as error:  # the user's code may raise anything
        raise InputError(f"loading '{name}' raised {describe(error)}. Correct it.") from error


def is_entry_point(name: str) -> bool:
    return name in entry_points(group=ENTRY_POINT_GROUP).names


def _entry_point(name: str) -> tuple[str, str]:
    points = {point.name: point for point in entry_points(group=ENTRY_POINT_GROUP)}
    if name not in points:
        installed = f" {suggest(name, points)}" if points else ""
        raise InputError(
            f"'{name}' is no entry point of the group {ENTRY_POINT_GROUP}. Write FILE.py:NAME or "
            f"MODULE:NAME.{installed}"
        )
    return points[name].module, points[name].attr or ""


def _only_policy(module: ModuleType, reference: str) -> str:
    names = [
        name
        for name, value in vars(module).items()
        if inspect.isclass(value)
        and value.__module__ == module.__name__
        and hasattr(value, "choose")
    ]
    if len(names) != 1:
        raise InputError(
            f"'{reference}' defines {len(names)} classes with a `choose` method. Name the policy, "
            f"as in {reference}:{names[0] if names else 'NAME'}."
        )
    return names[0]
