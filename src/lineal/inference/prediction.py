"""Limits for a new response, which allow for its own scatter and for the error of its mean."""

import math

import numpy as np

from lineal.objective.families import Family
from lineal.runtime.arrays import Floats


@np.errstate(all="ignore")
def prediction_limits(
    family: Family, mu: Floats, se: Floats, reach: float, stats: dict[str, float]
) -> Floats | None:
    """[low, high] by row, or None for a family that has no distribution to take them from.

    Each is a quantile of a distribution with mean mu and the variance of both sources together.
    The tail is the normal one beyond `reach`, so it allows for an estimated dispersion as t does.
    """
    dispersion, sides = stats["dispersion"], np.array([[-reach], [reach]])
    if family.name == "gaussian":
        return mu + sides * np.hypot(se, np.sqrt(dispersion))
    if family.name not in ("poisson", "negative_binomial", "gamma"):
        return None
    from scipy.stats import f, nbinom, norm

    shares, error = norm.cdf(sides), np.maximum((se / mu) ** 2, 1e-12)
    error[error > 1] = np.nan  # A mean that is not even known to be positive says nothing.
    if family.name == "gamma":  # The ratio of two gamma variables.
        return mu * f.ppf(shares, 2 / dispersion, 2 / error) if dispersion else mu + 0 * sides
    excess = error + (1 + error) / stats.get("theta", math.inf)
    return nbinom.ppf(shares, 1 / excess, np.where(mu < 1e15, 1 / (1 + excess * mu), np.nan))
