"""The kinds of drafter, and all that the simulator needs to know of each."""

from dataclasses import dataclass

from dspark_sim.profiles.profile import DraftCurve, DraftKind, Profile


@dataclass(frozen=True)
class Drafter:
    method: str  # as vLLM's `speculative_config` names it
    kind: DraftKind  # the curve of a profile that prices one of its passes
    is_parallel: bool  # one pass makes all of a request's drafts, and not just one
    extra_lookahead: int = 0  # KV slots that it needs beyond one for each draft

    def passes(self, drafts: int) -> int:
        return min(drafts, 1) if self.is_parallel else drafts

    def tokens_per_pass(self, drafts: int) -> int:
        """For each request."""
        return drafts + self.extra_lookahead if self.is_parallel else 1

    def curve(self, profile: Profile) -> DraftCurve | None:
        curve: DraftCurve | None = getattr(profile.draft, self.kind)
        return curve

    def catch_up_ms_per_token(self, profile: Profile, drafts: int) -> float:
        """Its time to read a token. Unless stated, that of one more token in its own pass."""
        if (curve := self.curve(profile)) is None:
            return 0.0
        tokens = max(1, curve.requests[-1] - curve.requests[0]) * self.tokens_per_pass(drafts)
        return curve.ms_per_token or max(0.0, curve.ms[-1] - curve.ms[0]) / tokens


BLOCK = Drafter("dspark", "block", is_parallel=True)
AUTOREGRESSIVE = Drafter("mtp", "autoregressive", is_parallel=False)

# By the name that a policy's `drafter` gives.
DRAFTERS = {"block": BLOCK, "autoregressive": AUTOREGRESSIVE}


def pipeline_steps(profile: Profile, drafter: Drafter | None) -> int:
    curve = drafter.curve(profile) if drafter else None
    own = curve.pipeline_steps if curve else None
    return profile.pipeline_steps if own is None else own
