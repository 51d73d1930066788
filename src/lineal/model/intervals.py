"""Intervals for the mean of new rows, and for their responses."""

from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from lineal.inference.prediction import prediction_limits
from lineal.inference.wald import critical_value
from lineal.model.schema import NewRows
from lineal.model.scoring import rescaled
from lineal.runtime.errors import LinealError

if TYPE_CHECKING:
    from lineal.model.result import Fit


def intervals(fit: "Fit", rows: NewRows, level: float, scale: str) -> pl.DataFrame:
    """Limits are set on the score and then passed through the link, so they stay in range."""
    root, family = fit.covariance_root(), fit.family
    if family is None:
        raise LinealError("Intervals are for models with one score per row, which softmax is not.")
    if scale == "mean":
        raise LinealError("Smearing has no interval. Use scale='original'.")
    eta = rows.scores(fit.estimate.coef)[0]
    variance = rows.each(lambda design: design.squared_lengths(root))
    if fit.estimate.infinite is not None:
        variance[np.abs(eta) > 30] = np.nan  # Such rows lean on an infinite estimate.
    reach = critical_value(level, fit.degrees_of_freedom)
    mu, slope, _ = family.link.mean_curve(eta)
    spread = np.sqrt(variance)
    columns = {"prediction": rescaled(fit, mu, scale)}
    if scale == "model":
        columns["se_mean"] = np.abs(slope) * spread
    limits = {
        "mean": [family.link.mean(eta + sign * reach * spread) for sign in (-1, 1)],
        "prediction": prediction_limits(family, mu, np.abs(slope) * spread, reach, fit.stats),
    }
    for name, ends in limits.items():
        if ends is not None:
            ends = [rescaled(fit, end, scale) for end in ends]
            columns[f"{name}_low"], columns[f"{name}_high"] = np.minimum(*ends), np.maximum(*ends)
    return pl.DataFrame(columns).fill_nan(None)
