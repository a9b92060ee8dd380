"""The kinds of drafter, and all that the simulator needs to know of each."""

from dataclasses import dataclass

from dspark_sim.profiles.profile import DraftCurve, DraftKind, Profile


@dataclass(frozen=True)
class Drafter:
    method: str  # as vLLM's `speculative_config` names it
    kind: DraftKind  # the curve of a profile that prices one of its passes
    is_parallel: bool  # one pass makes all of a request's drafts, and not just one
    extra_lookahead: int = 0  # KV slots that it needs beyond one for each draft
    extra_budget: int = 0  # tokens of vLLM's budget that it takes for each request
    reads_next_token: bool = False  # its KV at a position depends on the token after it
    has_model: bool = True  # a lookup has no weights, no KV and no pass to pay for

    def passes(self, drafts: int) -> int:
        return min(drafts, 1) if self.is_parallel else drafts

    def lookahead(self, drafts: int) -> int:
        """KV slots that a request holds for it."""
        return drafts + self.extra_lookahead if self.has_model else 0

    def tokens_per_pass(self, drafts: int) -> int:
        """For each request."""
        return self.lookahead(drafts) if self.is_parallel and self.has_model else 1

    def curve(self, profile: Profile) -> DraftCurve | None:
        """The method's own, or else that of its kind."""
        if not self.has_model:
            return None
        own: DraftCurve | None = getattr(profile.draft, self.method, None)
        return own or getattr(profile.draft, self.kind)

    def is_uncharged(self, profile: Profile) -> bool:
        """Whether it has a cost that the profile lacks."""
        return self.has_model and self.curve(profile) is None

    def catch_up_ms_per_token(self, profile: Profile, drafts: int) -> float:
        """Its time to read a token. Unless stated, that of one more token in its own pass."""
        if (curve := self.curve(profile)) is None:
            return 0.0
        tokens = max(1, curve.requests[-1] - curve.requests[0]) * self.tokens_per_pass(drafts)
        return curve.ms_per_token or max(0.0, curve.ms[-1] - curve.ms[0]) / tokens


METHODS = {
    drafter.method: drafter
    for drafter in (
        Drafter("dspark", "block", is_parallel=True),
        Drafter("dflash", "block", is_parallel=True, extra_lookahead=1),
        Drafter("mtp", "autoregressive", is_parallel=False, reads_next_token=True),
        Drafter("eagle", "autoregressive", is_parallel=False, reads_next_token=True),
        Drafter("draft_model", "autoregressive", is_parallel=False, extra_budget=1),
        Drafter("ngram", "block", is_parallel=True, has_model=False),
    )
}
BLOCK, AUTOREGRESSIVE = METHODS["dspark"], METHODS["mtp"]
NGRAM = METHODS["ngram"]
DRAFTERS = {"block": BLOCK, "autoregressive": AUTOREGRESSIVE}  # the usual one of each kind


def pipeline_steps(profile: Profile, drafter: Drafter | None, unstated: int = 0) -> int:
    curve = drafter.curve(profile) if drafter else None
    if curve and curve.pipeline_steps is not None:
        return curve.pipeline_steps
    return profile.pipeline_steps if "pipeline_steps" in profile.model_fields_set else unstated
