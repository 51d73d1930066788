"""The few directions in which many columns move together.

They are what makes a diagonal a poor stand-in for the Hessian of dense columns.
"""

from functools import partial

import numpy as np

from lineal.objective.batch import Batch
from lineal.runtime.arrays import Floats
from lineal.solvers import linalg
from lineal.solvers.moments import column_moments
from lineal.sources.source import Source

_DIRECTIONS, _MOST_ROWS = 24, 3000


def common_loadings(batch: Batch) -> Floats:
    """L[direction, column] such that LᵀL is most of the columns' correlations, and never more.

    This is Nyström's approximation, on random directions after one step of the power method.
    """
    rows = Source.of(batch.take(slice(0, None, 1 + batch.rows // _MOST_ROWS)))
    mean, deviation = column_moments(rows)
    if not batch.design.intercept:
        mean, deviation = np.zeros(len(mean)), np.hypot(mean, deviation)
    inverse = 1 / np.where(deviation > 0, deviation, np.inf)

    def correlate(lines: Floats) -> Floats:
        sums = rows.sum_pieces(partial(_covary, mean, lines * inverse))
        return sums * (inverse / rows.totals.weight)

    random = np.random.default_rng(0).random((_DIRECTIONS, len(mean))) - 0.5
    lines = correlate(random)
    lines = _whitened(lines, lines @ lines.T)
    image = correlate(lines)
    return _whitened(image, image @ lines.T)


def _covary(mean: Floats, lines: Floats, batch: Batch) -> Floats:
    scores = (batch.design.matvec(lines) - (lines @ mean)[:, None]) * batch.weights()
    return batch.design.rmatvec(scores) - np.outer(scores.sum(axis=1), mean)


def _whitened(lines: Floats, gram: Floats) -> Floats:
    """R⁻ᵀ lines, for RᵀR = gram. Directions that the rows do not span are damped away."""
    gram = (gram + gram.T) / 2 + 1e-10 * gram.trace() * np.eye(len(gram))
    return linalg.invert_upper(linalg.damped_cholesky(gram)).T @ lines
