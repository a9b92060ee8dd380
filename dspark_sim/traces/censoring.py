"""What censored rounds would have accepted: those whose every verified draft was accepted.

Their unverified drafts pass at the rate of the tested drafts at the same position, which is the
Kaplan-Meier estimate. A scheduler trims the least confident drafts, so the tested ones are the easy
ones; where there are confidences, the rate is therefore regressed on them.
"""

import numpy as np
from numpy.typing import NDArray

_Floats = NDArray[np.float64]

_PRIOR = np.array([0.0, 1.0, 0.0])  # weights of `_features` at which the rate is the confidence
_PRIOR_WEIGHT = 2.0  # about ten drafts' worth: it decides only where few were tested
_MIN_CHANCE = 1e-4  # SGLang rounds confidences to four decimals


def tested_at(
    position: int, accepted: NDArray[np.int8], censored: NDArray[np.bool_]
) -> NDArray[np.bool_]:
    """The rounds in which the target accepted or rejected this draft, counted from 0."""
    return np.where(censored, accepted > position, accepted >= position)


def survival_chances(
    accepted: NDArray[np.int8],
    censored: NDArray[np.bool_],
    confidence: NDArray[np.float32] | None,
    gamma: int,
) -> _Floats:
    """[rounds, gamma]: 1 or 0 where a draft's survival is known, and else its chance.

    A position that no round tested keeps the rate, or the regression, of the one before.
    """
    from scipy.special import expit  # scipy is slow to load, and few traces need it

    chances = np.empty((len(accepted), gamma))
    surviving = np.ones(len(accepted))
    rate: float | _Floats = 0.0
    weights = _PRIOR
    for position in range(gamma):
        passed, tested = accepted > position, tested_at(position, accepted, censored)
        if confidence is not None:
            features = _features(confidence, position)
            weights = _regress(features[tested], passed[tested], prior=weights)
            rate = expit(features @ weights)
        elif tested.any():
            rate = float(passed[tested].mean())
        surviving = chances[:, position] = np.where(censored & ~passed, surviving * rate, passed)
    return chances


def _features(confidence: NDArray[np.float32], position: int) -> _Floats:
    """What schedulers trim by: the draft's confidence, and the survival of those before it."""
    from scipy.special import logit

    own = np.clip(confidence[:, position].astype(np.float64), _MIN_CHANCE, 1 - _MIN_CHANCE)
    before = np.maximum(confidence[:, :position].prod(axis=1, dtype=np.float64), _MIN_CHANCE)
    return np.column_stack([np.ones(len(own)), logit(own), np.log(before)])


def _regress(features: _Floats, passed: NDArray[np.bool_], prior: _Floats) -> _Floats:
    """Logistic regression, drawn weakly towards `prior`."""
    from scipy.optimize import minimize
    from scipy.special import expit

    def loss(weights: _Floats) -> tuple[float, _Floats]:
        log_odds, drift = features @ weights, weights - prior
        misfit = np.logaddexp(0, log_odds).sum() - log_odds @ passed
        slope = (expit(log_odds) - passed) @ features + _PRIOR_WEIGHT * drift
        return float(misfit + _PRIOR_WEIGHT * drift @ drift / 2), slope

    return np.asarray(minimize(loss, prior, jac=True, method="L-BFGS-B").x)
