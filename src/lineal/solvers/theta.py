"""The negative binomial's theta by maximum likelihood, in turn with the coefficients."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from lineal.objective.batch import Batch
from lineal.objective.families import NegativeBinomial
from lineal.runtime.arrays import Floats
from lineal.solvers.problem import Problem


def moment_theta(problem: Problem, family: NegativeBinomial, coef: Floats) -> float:
    """A first theta from a Poisson fit: infinite if the counts show no overdispersion."""
    excess, squares = problem.source.sum_pieces(
        partial(_moments, family, problem.basis.to_user(coef))
    )
    return float(squares / excess) if excess > 1e-7 * squares else math.inf


def estimate_theta(
    problem: Problem, coef: Floats, refit: Callable[[Problem, Floats, float], Floats]
) -> tuple[Problem, Floats, float, bool]:
    """Alternate Newton steps in log theta with `refit(problem, coef, tolerance)`.

    The two are nearly orthogonal, so this takes few rounds. Returns the problem at the final theta,
    its coefficients, the standard error of theta and whether it settled.
    """
    enough = 1e-18 if problem.small else 1e-10
    for _ in range(200):
        family = problem.loss
        assert isinstance(family, NegativeBinomial)
        theta, user = family.parameter, problem.basis.to_user(coef)
        slope, bend = problem.source.sum_pieces(partial(_derivatives, family, user))
        log_slope, log_bend = theta * slope, theta * slope + theta * theta * bend
        step = -log_slope / log_bend if log_bend < 0 else math.copysign(1.0, log_slope)
        if settled := (step * log_slope <= enough or abs(step) < 1e-9 * max(theta, 1)):
            break
        theta *= math.exp(min(max(step, -1.0), 1.0))
        problem = problem.but(loss=replace(family, parameter=theta))
        coef = refit(problem, coef, max(enough, min(1e-4 * step * log_slope, 1e-2)))
    return problem, coef, 1 / math.sqrt(-bend) if bend < 0 else math.nan, bool(settled)


def _moments(family: NegativeBinomial, coef: Floats, batch: Batch) -> Floats:
    mu = family.link.mean(batch.scores(coef)[0])
    return np.einsum("ki,i", [(batch.y - mu) ** 2 - batch.y, mu * mu], batch.weights())


def _derivatives(family: NegativeBinomial, coef: Floats, batch: Batch) -> Floats:
    return family.theta_derivatives(batch.y, family.link.mean(batch.scores(coef)[0]), batch.weight)
