"""The experiment format."""

import os
from collections import Counter
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Discriminator, Field, Tag, model_validator

from dspark_sim.experiment.grid import (
    Domains,
    LengthSetting,
    PauseSetting,
    References,
    SloSetting,
    TraceReferences,
)
from dspark_sim.experiment.policy_settings import PolicyEntry
from dspark_sim.limits import (
    MAX_BATCH_REQUESTS,
    MAX_CONCURRENCY,
    MAX_MEASURED_REQUESTS,
    MAX_REPEATS,
    MAX_REPLICAS,
    MAX_SECONDS,
    MAX_STEP_TOKENS,
    MAX_TOKENS,
)
from dspark_sim.metrics.service import Slo
from dspark_sim.profiles.estimate.deployment import Deployment, ProfileReferences
from dspark_sim.profiles.profile import Milliseconds
from dspark_sim.schema import WHOLE, Count, Label, Reference, Section, Swept, Unswept, invalid
from dspark_sim.sim.presets import Preset
from dspark_sim.sim.routers import RouterName
from dspark_sim.workloads.log_formats import ReadOptions
from dspark_sim.workloads.session_reader import SessionOptions

# A key, another that it cannot stand beside, and what to do.
_CLASHES = (
    ("arrivals", "rate", "Use `load_multiplier`, or give the file as `lengths`."),
    ("arrivals", "schedule", "Remove one, or give the file as `lengths`."),
    ("arrivals", "lengths", "Remove one: a replayed file brings its own lengths."),
    ("arrivals", "burstiness", "Remove one: a replayed file brings its own bursts."),
    ("schedule", "rate", "Remove one."),
    ("schedule", "requests", "Remove `requests`: the schedule decides how many there are."),
    ("sessions", "arrivals", "Remove one. Sessions start by `concurrency` or `rate`."),
    ("sessions", "schedule", "Sessions start by `concurrency` or `rate`."),
    ("sessions", "lengths", "Remove one."),
    ("sessions", "classes", "Remove one."),
    ("sessions", "requests", "Set `sessions.count` instead."),
)


class LengthsFile(ReadOptions):
    file: Reference


class ArrivalsFile(LengthsFile):
    jitter_s: Annotated[float, Field(ge=0, le=1e6)] = 0.0
    """Delay each arrival at random by up to this, to undo rounded times."""


def _as_section(value: Any) -> Any:
    return {"file": value} if isinstance(value, str | os.PathLike) else value


class SessionSettings(SessionOptions):
    """Recorded in `file`, or generated. `input_tokens` is then what each turn adds."""

    file: Reference | None = None
    """A file, or a folder of them."""
    count: Annotated[int, Field(ge=1, le=MAX_MEASURED_REQUESTS), WHOLE] | None = None
    """Measured per repeat. The default grows with the load."""
    turns: LengthSetting | None = None
    """Calls in a session."""
    think_s: PauseSetting = 0.0
    """From the end of a call to the next one: a user's or a tool's time."""
    system_tokens: Annotated[int, Field(ge=0, le=MAX_TOKENS), WHOLE] = 0
    """At the start of every prompt, and the same in all sessions."""
    first_input_tokens: LengthSetting | None = None
    """What the first turn adds, in place of `input_tokens`."""

    @model_validator(mode="before")
    @classmethod
    def _lift_generated(cls, data: Any) -> Any:
        """The keys that generate sessions may also stand together under `generated`."""
        if not isinstance(data, dict) or not isinstance(data.get("generated"), dict):
            return data
        others = {key: value for key, value in data.items() if key != "generated"}
        if twice := sorted(map(str, others.keys() & data["generated"].keys())):
            raise invalid("is also set under `generated`. Remove one.", twice[0])
        return others | data["generated"]

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not (self.file or self.turns):
            raise invalid("needs a `file` of recorded sessions, or `turns` to generate them.")
        generating = {"turns", "think_s", "system_tokens", "first_input_tokens"}
        unused = generating if self.file else SessionOptions.model_fields.keys()
        for key in sorted(self.model_fields_set & unused):
            raise invalid(
                f"has no effect {'with' if self.file else 'without'} `file`. Remove it.", key
            )
        return self


class PeriodSettings(Section):
    duration_s: Annotated[float, Field(ge=1e-9, le=MAX_SECONDS / 1000)]
    rate: Annotated[float, Field(ge=0, le=1e9)]
    domains: Domains | None = None
    """Replaces the workload's for requests that arrive in this period. A class's own come first."""


class ClassSettings(Section):
    """What a class leaves out comes from the workload, and `slo` from the experiment."""

    name: Label
    weight: Annotated[float, Field(gt=0, le=1e15)] = 1.0
    input_tokens: LengthSetting | None = None
    output_tokens: LengthSetting | None = None
    domains: Domains | None = None
    slo: SloSetting | None = None


class WorkloadSettings(Section):
    concurrency: Swept[Annotated[int, Field(ge=1, le=MAX_CONCURRENCY), WHOLE]] | None = None
    """Requests in flight over the whole cluster: a closed loop, or a cap on an open one."""
    rate: Swept[Annotated[float, Field(ge=1e-6, le=1e9)]] | None = None
    """Arrivals per second."""
    schedule: Annotated[Unswept[PeriodSettings], Field(min_length=1, max_length=1000)] | None = None
    """Rates that follow one another."""
    burstiness: Swept[Annotated[float, Field(ge=0.01, le=1e6)]] | None = None
    """The shape of the gamma gaps between arrivals. 1 is Poisson, and less is burstier."""
    arrivals: (
        Annotated[ArrivalsFile, BeforeValidator(_as_section, Reference | ArrivalsFile)] | None
    ) = None
    """A file to replay. It brings its own lengths."""
    load_multiplier: Swept[Annotated[float, Field(ge=1e-6, le=1e6)]] | None = None
    """Replays `arrivals` this much faster, or multiplies the rates of `schedule`."""
    lengths: (
        Annotated[LengthsFile, BeforeValidator(_as_section, Reference | LengthsFile)] | None
    ) = None
    """A file whose rows give the lengths of generated requests."""
    sessions: (
        Annotated[SessionSettings, BeforeValidator(_as_section, Reference | SessionSettings)] | None
    ) = None
    """Calls that wait for one another. `concurrency` and `rate` then count sessions."""
    requests: Swept[Annotated[int, Field(ge=1, le=MAX_MEASURED_REQUESTS), WHOLE]] | None = None
    """Measured per repeat. The default grows with the load, or is all of `arrivals`."""
    input_tokens: Swept[LengthSetting] = [1024]
    output_tokens: Swept[LengthSetting] = [512]
    domains: Domains | None = None
    """Weights of the trace's domains. By default every recorded response is equally likely."""
    classes: Annotated[Unswept[ClassSettings], Field(min_length=1, max_length=100)] | None = None
    """Kinds of request, mixed at random by weight."""
    timeout_s: Swept[Annotated[float, Field(ge=1e-6, le=MAX_SECONDS)]] | None = None
    """A client gives up on a request that is not finished this long after it was sent."""

    @property
    def is_timed(self) -> bool:
        return bool(self.arrivals or self.schedule)

    @property
    def is_open(self) -> bool:
        return bool(self.rate) or self.is_timed

    @model_validator(mode="after")
    def _check_load(self) -> Self:
        if self.concurrency is None and not self.is_open:
            raise invalid("has no load. Set `concurrency`, `rate`, `schedule` or `arrivals`.")
        for key, other, fix in _CLASHES:
            if getattr(self, key) and getattr(self, other):
                raise invalid(f"cannot be used with `{key}`. {fix}", other)
        if self.load_multiplier and not self.is_timed:
            raise invalid("needs `arrivals` or a `schedule`. Sweep `rate`.", "load_multiplier")
        if self.burstiness and not self.is_open:
            raise invalid("has no effect on a closed loop. Set a `rate`.", "burstiness")
        if self.schedule and not any(period.rate for period in self.schedule):
            raise invalid("sends nothing. Give a period a rate above 0.", "schedule")
        return self

    @model_validator(mode="after")
    def _check_classes_and_lengths(self) -> Self:
        classes, from_file = (
            self.classes or (),
            self.arrivals or self.lengths or (self.sessions and self.sessions.file),
        )
        for index, kind in enumerate(classes):
            if kind.name in [other.name for other in classes[:index]]:
                raise invalid(f"two classes are named '{kind.name}'. Rename one.", "classes", index)
        for index, period in enumerate(self.schedule or ()):
            if period.domains and classes and all(kind.domains for kind in classes):
                cause = "has no effect, because every class has its own. Remove it."
                raise invalid(cause, "schedule", index, "domains")
        for key in ("input_tokens", "output_tokens") if from_file else ():
            cause = "has no effect, because the file gives the lengths. Remove it."
            if len(getattr(self, key)) > 1:
                raise invalid(cause, key)
            for index, kind in enumerate(classes):
                if getattr(kind, key):
                    raise invalid(cause, "classes", index, key)
        return self


_Ranks = Annotated[int, Field(ge=1, le=512), WHOLE]
_Price = Annotated[float, Field(gt=0, le=1e9)]


class EngineSettings(Section):
    preset: Swept[Preset] | None = None
    """That engine's own defaults, for the keys that are not set."""
    prefill: Swept[Literal["first", "chunked", "none"]] = ["chunked"]
    """`chunked` is vLLM's rule and `first` SGLang's. With `none`, prompts arrive computed."""
    max_num_seqs: Swept[Annotated[int, Field(ge=1, le=MAX_BATCH_REQUESTS), WHOLE]] = [1024]
    max_num_batched_tokens: Swept[Annotated[int, Field(ge=1, le=MAX_STEP_TOKENS), WHOLE]] = [8192]
    block_size: Swept[Annotated[int, Field(ge=1, le=65_536), WHOLE]] = [16]
    kv_tokens: Swept[Count] | None = None
    """Per replica. The default is the profile's, else unlimited."""
    max_queue: Swept[Count] | None = None
    """Waiting requests per replica. One more is rejected."""
    prefix_cache: Swept[bool] = [False]
    """Reuse the KV of prompts' beginnings, in sessions or by the block hashes in `arrivals`."""
    prefix_hit_rate: Swept[Annotated[float, Field(ge=0, le=1)]] = [0.0]
    """The share of every prompt that needs no computing."""
    host_kv_tokens: Swept[Annotated[int, Field(ge=0, le=10**12), WHOLE]] = [0]
    """Of the prefix cache, in each replica's host memory."""
    host_kv_ms_per_token: Swept[Milliseconds] | None = None
    """To load a hit from there. The default is the profile's."""
    host_kv_policy: Swept[Literal["write_back", "write_through"]] = ["write_back"]
    """The host takes what the GPU evicts, or copies what it holds, as under either preset."""

    @property
    def caches_by_default(self) -> bool:
        """Both engines do, though it shows only with block hashes."""
        is_open = "prefix_cache" not in self.model_fields_set and not any(self.prefix_hit_rate)
        return bool(self.preset) and is_open

    @model_validator(mode="after")
    def _check(self) -> Self:
        if any(self.prefix_cache) and any(self.prefix_hit_rate):
            raise invalid("is what `prefix_cache` finds out. Remove one.", "prefix_hit_rate")
        if any(self.host_kv_tokens) and not (any(self.prefix_cache) or self.caches_by_default):
            raise invalid("extends the prefix cache. Set `prefix_cache: true`.", "host_kv_tokens")
        for key in ("prefix_cache", "prefix_hit_rate"):
            if any(getattr(self, key)) and "none" in self.prefill:
                raise invalid("has no effect with `prefill: none`. Remove one of them.", key)
        return self


class ClusterSettings(Section):
    replicas: Swept[Annotated[int, Field(ge=1, le=MAX_REPLICAS), WHOLE]] = [1]
    """With a prefill pool, those that decode."""
    router: Swept[RouterName] = ["least-loaded"]
    dp_ranks: Swept[_Ranks] = [1]
    """Data-parallel attention ranks in a replica. The profile and `engine` then describe one."""
    prefill_replicas: Swept[Annotated[int, Field(ge=0, le=MAX_REPLICAS), WHOLE]] = [0]
    """Above 0, prompts are computed in a pool of their own."""
    prefill_profile: ProfileReferences | None = None
    """The default is `profile`."""
    prefill_dp_ranks: Swept[_Ranks] | None = None
    """The default is `dp_ranks`."""
    kv_transfer_ms: Swept[Milliseconds] | None = None
    """From the prefill pool to the decode pool, for each request."""
    kv_transfer_ms_per_token: Swept[Milliseconds] | None = None
    """And for each token of its prompt."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        for key, value in self:
            needs_pool = key.startswith(("prefill_", "kv_transfer")) and key != "prefill_replicas"
            if needs_pool and value is not None and not any(self.prefill_replicas):
                raise invalid("has no effect without a prefill pool. Set `prefill_replicas`.", key)
        return self


class PlanSettings(Section):
    """Read by `plan` only."""

    find: Literal["replicas", "load"] = "replicas"
    """The fewest replicas for the load, or the highest load for the cluster."""
    max_replicas: Annotated[int, Field(ge=1, le=MAX_REPLICAS), WHOLE] = 1024
    """In each pool."""
    price_per_gpu_hour: (
        Annotated[
            Annotated[_Price, Tag("<one>")] | Annotated[dict[str, _Price], Tag("<by profile>")],
            Discriminator(lambda value: "<by profile>" if isinstance(value, dict) else "<one>"),
        ]
        | None
    ) = None
    """One price, or one for each GPU or profile as the experiment names it."""
    sensitivity: Annotated[float, Field(ge=0, le=0.9)] = 0.1
    """Plan again with step cost, and then acceptance, off by this share. 0 skips that."""
    acceptance_error: Annotated[float, Field(ge=0, le=0.9)] | None = None
    """The share by which the accepted drafts may be off. The default is `sensitivity`."""
    prune: bool | None = None
    """Keep only the cheapest option of each profile and drafter. The default is with `tp: auto`."""
    busiest_s: Annotated[float, Field(ge=1, le=MAX_SECONDS)] | None = None
    """Plan on the busiest window of this length alone."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.prune and self.find == "load":
            raise invalid("compares fleets, so it needs `find: replicas`. Remove it.", "prune")
        return self

    @property
    def uses_error_bands(self) -> bool:
        """For step cost, in place of a `sensitivity` that was left at its default."""
        return "sensitivity" not in self.model_fields_set


class Claim(Section):
    """Read by `check` only. It must hold at every point."""

    policy: Label
    at_least: Annotated[
        Annotated[Label, Tag("<policy>")] | Annotated[float, Field(gt=0), Tag("<value>")],
        Discriminator(lambda value: "<policy>" if isinstance(value, str) else "<value>"),
    ]
    """Another policy, or a value of the metric."""
    metric: Literal["user_tok_s", "output_tok_s_per_gpu", "slo_attainment"] = "user_tok_s"
    margin: Annotated[float, Field(gt=-1, le=100)] = 0.0
    """The lead that is claimed: 0.1 is 10%, or 10 points of attainment."""
    loads: Swept[float] | None = None
    """The default is every load."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        least = self.at_least
        if least == self.policy:
            raise invalid("compares the policy with itself. Name another.", "at_least")
        if self.metric == "slo_attainment" and not isinstance(least, str) and least > 1:
            raise invalid("attainment is a share. Write 0.95 for 95%.", "at_least")
        return self


class Experiment(Section):
    """The settings of a sweep, with the same keys as the YAML file."""

    version: Literal[1]
    title: Label | None = None
    notes: list[str] = []
    """Assumptions to repeat beside the results."""
    seed: Annotated[int, Field(ge=0, lt=2**64), WHOLE] = 0
    repeats: Annotated[int, Field(ge=1, le=MAX_REPEATS), WHOLE] = 3
    profile: References
    """A list is swept."""
    trace: TraceReferences
    """A list is swept."""
    workload: WorkloadSettings
    measure: Literal["steady", "whole-run"] = "steady"
    engine: EngineSettings = EngineSettings()
    cluster: ClusterSettings = ClusterSettings()
    policies: Annotated[list[PolicyEntry], Field(min_length=1)]
    baseline: Label | None = None
    """A policy's name. The default is the first `mtp` policy, else the first policy."""
    sla: Swept[Annotated[float, Field(gt=0)]] | None = None
    """The speeds, in tok/s/user, at which gains are read."""
    slo: SloSetting | None = None
    plan: PlanSettings = PlanSettings()
    claims: list[Claim] = []

    @model_validator(mode="after")
    def _check(self) -> Self:
        engine, workload, names = self.engine, self.workload, self.profiles
        if twice := [name for name, count in Counter(names).items() if count > 1]:
            raise invalid(f"two of them are named '{twice[0]}'. Remove or rename one.", "profile")
        for index, policy in enumerate(self.policies):
            if policy.trace and len(self.traces) > 1:
                cause = "the experiment sweeps its traces. Remove this, or give that just one."
                raise invalid(cause, "policies", index, "trace")
        has_texts = workload.arrivals or workload.sessions
        for key in ("prefix_cache", "host_kv_tokens"):
            if any(getattr(engine, key)) and not has_texts:
                cause = "needs `workload.arrivals` with block hashes, or `workload.sessions`."
                raise invalid(f"{cause} Or state `prefix_hit_rate`.", "engine", key)
        if "session-affine" in self.cluster.router and not workload.sessions:
            raise invalid("session-affine needs `workload.sessions`.", "cluster", "router")
        if "prefix-affine" in self.cluster.router and not (
            any(engine.prefix_cache) or (engine.caches_by_default and has_texts)
        ):
            raise invalid("prefix-affine needs `engine.prefix_cache: true`.", "cluster", "router")
        if engine.max_queue and not workload.is_open:
            cause = "a closed loop would use up its requests on rejections at once. Set a `rate`."
            raise invalid(cause, "engine", "max_queue")
        has_deadline = any(slo and slo.deadline_s for slo in self.slos)
        if has_deadline and self.measure == "steady" and not workload.is_timed:
            raise invalid("`deadline_s` is for a whole batch. Set `measure: whole-run`.", "slo")
        if "none" in engine.prefill and any(self.cluster.prefill_replicas):
            raise invalid("`none` leaves the prefill pool no work. Remove it.", "engine", "prefill")
        return self

    @property
    def profiles(self) -> list[str]:
        """Their names. That of an estimate is a key of `deployments`."""
        return [own if isinstance(own, str) else own.name for own in self._profile_references]

    @property
    def traces(self) -> list[Any]:
        return self.trace if isinstance(self.trace, list) else [self.trace]

    @property
    def deployments(self) -> dict[str, Deployment]:
        return {own.name: own for own in self._profile_references if isinstance(own, Deployment)}

    @property
    def prunes(self) -> bool:
        if self.plan.prune is not None:
            return self.plan.prune
        is_auto = any(own.tp == "auto" for own in self.deployments.values())
        return is_auto and self.plan.find == "replicas"

    @property
    def _profile_references(self) -> list[Any]:
        return [self.profile] if isinstance(self.profile, str) else self.profile

    @property
    def slos(self) -> tuple[Slo | None, ...]:
        """One for each class, or one in all if there are no classes."""
        return tuple(kind.slo or self.slo for kind in self.workload.classes or ()) or (self.slo,)
