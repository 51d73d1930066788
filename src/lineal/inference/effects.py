"""Sums over rows for average marginal effects, with their gradients for the delta method.

Each function returns [outcome, 1 + coefficients]: the weighted sum, then its gradient. There is one
outcome, the mean, except for softmax, which has each class's probability.
"""

import numpy as np

from lineal.design.matrix import Design
from lineal.objective.batch import Batch
from lineal.objective.families import Family
from lineal.objective.loss import Loss
from lineal.objective.softmax import probabilities, with_reference
from lineal.runtime.arrays import Floats


def summed_mean(loss: Loss, coef: Floats, batch: Batch) -> Floats:
    """Σ weight · mu"""
    eta = batch.scores(coef)
    mu, slope, _ = _surface(loss, eta, np.zeros_like(eta))
    return _summed(batch, mu, [(slope, batch.design)])


def summed_slope(
    loss: Loss, coef: Floats, batch: Batch, derivative: Design, offset: Floats | float
) -> Floats:
    """Σ weight · d mu / d variable, given the derivatives of the design and the offset by it."""
    change = derivative.matvec(coef) + offset
    _, slope, bend = _surface(loss, batch.scores(coef), change)
    effect = np.einsum("cki,ki->ci", slope, change)
    return _summed(batch, effect, [(bend, batch.design), (slope, derivative)])


@np.errstate(all="ignore")
def _surface(loss: Loss, eta: Floats, change: Floats) -> tuple[Floats, Floats, Floats]:
    """mu[outcome, row], its slope in each score, and how that slope moves along `change`."""
    if isinstance(loss, Family):
        mu, slope, bend = loss.link.mean_curve(eta)
        return mu, slope[None], (bend * change)[None]
    p, change = probabilities(with_reference(eta)), with_reference(change)
    change -= (p * change).sum(axis=0)
    slope = p[:, None] * (np.eye(len(p))[:, 1:, None] - p[1:])
    return p, slope, slope * change[:, None] - p[:, None] * (p * change)[1:]


@np.errstate(all="ignore")
def _summed(batch: Batch, values: Floats, parts: list[tuple[Floats, Design]]) -> Floats:
    weight = batch.weights()
    gradient = sum(design.rmatvec((by * weight).reshape(-1, batch.rows)) for by, design in parts)
    return np.column_stack([values @ weight, np.reshape(gradient, (len(values), -1))])
