"""An experiment's settings, with every file that they name."""

import hashlib
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar, cast

from dspark_sim.errors import InputError
from dspark_sim.experiment import user_code
from dspark_sim.experiment.settings import Experiment
from dspark_sim.files.bundled import Kind, locate
from dspark_sim.files.disk import sha256
from dspark_sim.files.document import Document
from dspark_sim.files.escapes import printable
from dspark_sim.files.yaml import KeyPath, check_python_settings
from dspark_sim.profiles.estimate.deployment import Deployment
from dspark_sim.profiles.estimate.estimator import estimate_profile
from dspark_sim.profiles.files import read_profile
from dspark_sim.profiles.profile import Profile
from dspark_sim.traces.files import read_trace
from dspark_sim.traces.survival import Figures
from dspark_sim.traces.trace import DEFAULT_DOMAIN, Trace
from dspark_sim.workloads.log import RequestLog
from dspark_sim.workloads.log_file import LogFile, SessionFile
from dspark_sim.workloads.log_reader import Need, read_log
from dspark_sim.workloads.session_reader import digest_of, read_sessions
from dspark_sim.workloads.sessions import SessionLog

Content = TypeVar("Content", Trace, Profile)
Source = str | os.PathLike[str] | Mapping[str, Any] | Experiment


@dataclass(frozen=True)
class InputFile:
    kind: str  # trace, profile, arrivals, lengths or sessions
    name: str  # as the experiment writes it
    sha256: str
    content: Trace | Profile | LogFile


@dataclass
class Inputs:
    """Reads each file once, when it is first asked for."""

    name: str
    document: Document
    settings: Experiment
    files: dict[tuple[str, Path | str], InputFile] = field(default_factory=dict)
    script_digests: dict[str, str] = field(default_factory=dict)  # by the name in the experiment
    deployments: dict[str, Deployment] = field(init=False)  # by the name of their profile

    def __post_init__(self) -> None:
        self.deployments = self.settings.deployments

    def trace(self, reference: str | Figures, named_at: KeyPath) -> Trace:
        if isinstance(reference, str):
            return self._read("trace", reference, named_at, read_trace)
        from dspark_sim.traces.synthesis import Recipe, generate  # SciPy is slow to load

        recipe = Recipe(version=1, domains={DEFAULT_DOMAIN: reference})
        return self._make("trace", reference, named_at, lambda: generate(recipe))

    def profile(self, reference: str | Deployment, named_at: KeyPath) -> Profile:
        own = (
            self.deployments.get(reference, reference) if isinstance(reference, str) else reference
        )
        if isinstance(own, str):
            return self._read("profile", own, named_at, read_profile)
        folder = self.document.folder_of((*named_at, "model"))
        return self._make("profile", own, named_at, lambda: estimate_profile(own, folder))

    def script(self, reference: Any, named_at: KeyPath) -> user_code.Named | user_code.Given:
        try:
            source = user_code.find(reference, self.document.folder_of(named_at))
        except InputError as error:
            raise self.document.error(named_at, str(error)) from error.__cause__
        if isinstance(source, user_code.Named):
            self.script_digests[reference] = source.digest
        return source

    def request_log(self) -> RequestLog | None:
        """From the file of `arrivals` or of `lengths`."""
        workload = self.settings.workload
        kind, options = "arrivals", workload.arrivals or workload.lengths
        if options is None:
            return None
        if workload.arrivals is None:
            kind = "lengths"
        named_at = ("workload", kind, "file")
        path = self.document.folder_of(named_at) / os.path.expanduser(options.file)  # noqa: PTH111
        if (kind, path) not in self.files:
            if not os.path.isfile(path):  # noqa: PTH113 (as in `locate`)
                raise self.document.error(named_at, f"no file at '{path}'. Check the path.")
            engine = self.settings.engine
            by_default: Need = (
                "optional" if engine.caches_by_default and workload.arrivals else "unused"
            )
            hashed: Need = "required" if any(engine.prefix_cache) else by_default
            content = read_log(path, options, "required" if workload.arrivals else "unused", hashed)
            self.files[kind, path] = InputFile(kind, options.file, sha256(path), content)
        return self.log_files()[0][1].log

    def session_log(self) -> SessionLog | None:
        options, named_at = self.settings.workload.sessions, ("workload", "sessions", "file")
        if options is None or options.file is None:
            return None
        path = self.document.folder_of(named_at) / os.path.expanduser(options.file)  # noqa: PTH111
        if ("sessions", path) not in self.files:
            if not (os.path.isfile(path) or os.path.isdir(path)):  # noqa: PTH112, PTH113
                raise self.document.error(named_at, f"nothing is at '{path}'. Check the path.")
            content = read_sessions(path, options)
            self.files["sessions", path] = InputFile(
                "sessions", options.file, digest_of(path), content
            )
        return cast(SessionFile, self.files["sessions", path].content).log

    def log_files(self) -> list[tuple[str, LogFile]]:
        return [(f.name, f.content) for f in self.files.values() if isinstance(f.content, LogFile)]

    def name_of(self, content: Trace | Profile) -> str:
        return next(file.name for file in self.files.values() if file.content is content)

    def _make(
        self, kind: Kind, asked: Figures | Deployment, at: KeyPath, make: Callable[[], Content]
    ) -> Content:
        """An input that the experiment describes in place."""
        key = kind, asked.model_dump_json()
        if key not in self.files:
            try:
                content = make()
            except InputError as error:  # a search over layouts tells them by their type
                raise type(error)(str(self.document.error(at, str(error)))) from None
            text = content.model_dump_json() if isinstance(content, Profile) else key[1]
            digest = hashlib.sha256(text.encode()).hexdigest()
            self.files[key] = InputFile(kind, asked.name, digest, content)
        return self.files[key].content  # type: ignore[return-value]

    def _read(
        self, kind: Kind, reference: str, named_at: KeyPath, read: Callable[[Path], Content]
    ) -> Content:
        try:
            path = locate(kind, reference, self.document.folder_of(named_at))
        except InputError as error:
            raise self.document.error(named_at, str(error)) from None
        if (kind, path) not in self.files:
            content = read(path)
            self.files[kind, path] = InputFile(kind, reference, sha256(path), content)
        return self.files[kind, path].content  # type: ignore[return-value]


def open_experiment(source: Source, overrides: Sequence[str] = ()) -> Inputs:
    name = "experiment"
    if isinstance(source, Experiment):
        document = Document(source.model_dump(exclude_unset=True), name)
        for entry, settings in zip(document.data["policies"], source.policies, strict=True):
            if settings.policy is not None:  # dumping would take a dataclass apart
                entry["policy"] = settings.policy
    elif isinstance(source, Mapping):
        check_python_settings(source, name)
        document = Document(dict(source), name)
    else:
        path = locate("experiment", os.fspath(source))
        name, document = printable(path.stem), Document.read(path)
    document.check_version(newest=1)
    for assignment in [overrides] if isinstance(overrides, str) else overrides:
        document.override(assignment)
    document.check_version(newest=1)
    return Inputs(name, document, document.validate(Experiment))
