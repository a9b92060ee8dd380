"""The factors by which a profile's terms are corrected, and how far each is expected to go."""

from typing import Any

import numpy as np

from dspark_sim.profiles.costs import verify_ms
from dspark_sim.profiles.profile import DraftCurves, Profile
from dspark_sim.studies.fit.fitting import rounded
from dspark_sim.studies.fit.solver import Floats

_KNOTS = (1, 8, 64, 512, 4096)  # the verify curve's factor is interpolated between these tokens
_DRAFTS = tuple(DraftCurves.model_fields)
NAMES = (*map(str, _KNOTS), "request", "kv_read", "attention", "frontend", *_DRAFTS)
DESCRIPTIONS = (
    *(f"a step of {tokens:,} token{'s' * (tokens > 1)}" for tokens in _KNOTS),
    *("each request in a step", "each token of context", "each attended pair in a prefill"),
    "the front end, for each request",
    *(f"the {kind} drafter" for kind in _DRAFTS),
)

# Standard deviations of the factors' logarithms: one that all share, and each one's own.
# They are round guesses: the error on published benchmarks changes little with them.
_SHARED = 0.25
_OWN = {"request": 0.7, "kv_read": 0.35, "attention": 0.4, "frontend": 1.0}
_OWN_OF_KNOT, _OWN_OF_DRAFTER = 0.25, 0.5
_NEIGHBOURS_CORRELATION = 0.8

# How closely the right profile would give a run's figure, as the logarithm of their ratio.
NOISE = {"throughput": 0.04, "TPOT": 0.025, "TTFT": 0.25}


def prior() -> Floats:
    """The covariance of the factors' logarithms, whose mean is 0."""
    own = np.diag([_OWN.get(name, _OWN_OF_DRAFTER) ** 2 for name in NAMES])
    knots = np.arange(len(_KNOTS))
    apart = np.abs(knots - knots[:, None])
    own[: len(knots), : len(knots)] = _OWN_OF_KNOT**2 * _NEIGHBOURS_CORRELATION**apart
    return own + _SHARED**2


def posterior(jacobian: Floats, noise: Floats) -> Floats:
    """The covariance once figures with these slopes and this noise are known."""
    scaled = jacobian / noise[:, None]
    return np.asarray(np.linalg.inv(np.linalg.inv(prior()) + scaled.T @ scaled), dtype=np.float64)


def scaled(profile: Profile, logarithms: Floats, may_fall: bool = False) -> Profile:
    """`logarithms` are in the order of `NAMES`. Keys that are not times stay as they are.

    Slopes need `may_fall`: were a level curve kept rising, each factor would lift all after it.
    """
    factor = dict(zip(NAMES, np.exp(logarithms).tolist(), strict=True))
    fields = profile.model_dump(exclude_unset=True, exclude={"provenance"})
    tokens = profile.verify.tokens
    if profile.graph_limit is None:  # a new size would be a new graph
        tokens = sorted({*tokens, *(knot for knot in _KNOTS if tokens[0] < knot < tokens[-1])})
    before = verify_ms(profile, np.array(tokens))
    ms = before * np.exp(np.interp(np.log(tokens), np.log(_KNOTS), logarithms[: len(_KNOTS)]))
    if not may_fall and (np.diff(before) >= 0).all():
        ms = np.maximum.accumulate(ms)
    fields["verify"] = {"tokens": tokens, "ms": list(map(rounded, ms))}

    def scale(section: dict[str, Any] | None, key: str, name: str) -> None:
        if section and (value := section.get(key)):
            times = [rounded(own * factor[name]) for own in np.atleast_1d(value)]
            section[key] = times if isinstance(value, list) else times[0]

    scale(fields, "host_ms_per_step", NAMES[0])
    scale(fields, "host_ms_per_request", "request")
    scale(fields.get("by_requests"), "ms", "request")
    scale(fields, "frontend_ms", "frontend")
    for section in (fields, fields.get("window")):
        scale(section, "kv_read_ms_per_token", "kv_read")
        scale(section, "prefill_attention_ms_per_pair", "attention")
    for kind, curve in fields.get("draft", {}).items():
        scale(curve, "ms", kind)
        scale(curve, "ms_per_token", kind)
        scale(curve, "kv_read_ms_per_token", kind)
    return Profile.model_validate(fields)
