"""The experiment format."""

from typing import Annotated, Literal, Self

from pydantic import Discriminator, Field, Tag, model_validator

from dspark_sim.experiment.settings.kinds import Reference, References, SloSetting, Swept
from dspark_sim.experiment.settings.policies import PolicyEntry
from dspark_sim.experiment.settings.workload import WorkloadSettings
from dspark_sim.limits import MOST_BATCH_REQUESTS, MOST_REPEATS, MOST_REPLICAS, MOST_STEP_TOKENS
from dspark_sim.metrics.service import Slo
from dspark_sim.profiles.profile import Milliseconds
from dspark_sim.schema import WHOLE, Count, Label, Section, invalid
from dspark_sim.sim.routers import RouterName

_Ranks = Annotated[int, Field(ge=1, le=512), WHOLE]
_Price = Annotated[float, Field(gt=0, le=1e9)]


class EngineSettings(Section):
    prefill: Swept[Literal["first", "chunked", "none"]] = ["chunked"]
    """`chunked` is vLLM's rule and `first` SGLang's. With `none`, prompts arrive computed."""
    max_num_seqs: Swept[Annotated[int, Field(ge=1, le=MOST_BATCH_REQUESTS), WHOLE]] = [1024]
    max_num_batched_tokens: Swept[Annotated[int, Field(ge=1, le=MOST_STEP_TOKENS), WHOLE]] = [8192]
    block_size: Swept[Annotated[int, Field(ge=1, le=65_536), WHOLE]] = [16]
    kv_tokens: Swept[Count] | None = None
    """Per replica. The default is the profile's, else unlimited."""
    max_queue: Swept[Count] | None = None
    """Waiting requests per replica. One more is rejected."""
    prefix_cache: Swept[bool] = [False]
    """Reuse the KV of prompts' beginnings, by the block hashes in `workload.arrivals`."""
    prefix_hit_rate: Swept[Annotated[float, Field(ge=0, le=1)]] = [0.0]
    """The share of every prompt that needs no computing."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if any(self.prefix_cache) and any(self.prefix_hit_rate):
            raise invalid("is what `prefix_cache` finds out. Remove one.", "prefix_hit_rate")
        for key in ("prefix_cache", "prefix_hit_rate"):
            if any(getattr(self, key)) and "none" in self.prefill:
                raise invalid("has no effect with `prefill: none`. Remove one of them.", key)
        return self


class ClusterSettings(Section):
    replicas: Swept[Annotated[int, Field(ge=1, le=MOST_REPLICAS), WHOLE]] = [1]
    """With a prefill pool, those that decode."""
    router: Swept[RouterName] = ["least-loaded"]
    dp_ranks: Swept[_Ranks] = [1]
    """Data-parallel attention ranks in a replica. The profile and `engine` then describe one."""
    prefill_replicas: Swept[Annotated[int, Field(ge=0, le=MOST_REPLICAS), WHOLE]] = [0]
    """Above 0, prompts are computed in a pool of their own."""
    prefill_profile: Swept[Reference] | None = None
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
    max_replicas: Annotated[int, Field(ge=1, le=MOST_REPLICAS), WHOLE] = 1024
    """In each pool."""
    price_per_gpu_hour: (
        Annotated[
            Annotated[_Price, Tag("<one>")] | Annotated[dict[str, _Price], Tag("<by profile>")],
            Discriminator(lambda value: "<by profile>" if isinstance(value, dict) else "<one>"),
        ]
        | None
    ) = None
    """One price, or one for each profile as the experiment names it."""
    sensitivity: Annotated[float, Field(ge=0, le=0.9)] = 0.1
    """Plan again with step cost, and then acceptance, off by this share. 0 skips that."""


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
    repeats: Annotated[int, Field(ge=1, le=MOST_REPEATS), WHOLE] = 3
    profile: References
    """A list is swept."""
    trace: Reference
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
        engine, workload = self.engine, self.workload
        if any(engine.prefix_cache) and workload.arrivals is None:
            cause = "needs `workload.arrivals` with block hashes. Or state `prefix_hit_rate`."
            raise invalid(cause, "engine", "prefix_cache")
        if "prefix-affine" in self.cluster.router and not any(engine.prefix_cache):
            raise invalid("prefix-affine needs `engine.prefix_cache: true`.", "cluster", "router")
        if engine.max_queue and not workload.is_open:
            cause = "a closed loop would use up its requests on rejections at once. Set a `rate`."
            raise invalid(cause, "engine", "max_queue")
        if "none" in engine.prefill and any(self.cluster.prefill_replicas):
            raise invalid("`none` leaves the prefill pool no work. Remove it.", "engine", "prefill")
        return self

    @property
    def profiles(self) -> list[str]:
        return [self.profile] if isinstance(self.profile, str) else self.profile

    @property
    def slos(self) -> tuple[Slo | None, ...]:
        """One for each class, or one in all if there are no classes."""
        return tuple(kind.slo or self.slo for kind in self.workload.classes or ()) or (self.slo,)
