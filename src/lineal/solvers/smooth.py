"""The route to the optimum of a smooth problem, chosen from its shape.

- A tall problem starts from the optimum of a sample, whose Hessian serves for the first steps.
- Otherwise the Gram matrix that settled the rank is the first Hessian.
- With a penalty and very many coefficients, Hessians by class or diagonals stand in.

Each route climbs to exact Hessians if progress is slow, and stops only on a test of all the rows.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from lineal.objective.loss import Curvature
from lineal.runtime.arrays import Floats
from lineal.solvers import rank as ranks
from lineal.solvers.metrics import Blocks, Diagonal, Factored, Kronecker, Metric
from lineal.solvers.newton import Goal, Optimum, newton
from lineal.solvers.problem import Point, Problem
from lineal.solvers.rank import Rank
from lineal.solvers.schedule import MOST_COEFFICIENTS, Prices, Rung, Schedule
from lineal.solvers.start import Null, first_guess
from lineal.solvers.trace import Trace
from lineal.sources.source import Source

_ROWS_PER_COLUMN = 150


class Prepared(NamedTuple):
    """A problem on independent columns, with a sample of it where that pays.

    A penalised problem has no `rank`: the penalty settles what the rows do not.
    """

    problem: Problem
    null: Null
    rank: Rank | None
    sample: Problem | None = None


def prepare(problem: Problem, null: Null, sampled: bool = True) -> Prepared:
    sample = _worthwhile_sample(problem) if sampled and not problem.small else None
    if problem.ridge is not None:
        return Prepared(problem, null, None, sample)
    ranks.require_room(problem.shape[0] * min(problem.shape[1], problem.source.rows))
    # Columns that are independent in a sample are independent in all the rows.
    if sample and (rank := ranks.clean_rank(problem, ranks.gram(sample))):
        return Prepared(problem, null, rank, sample)
    rank = ranks.find_rank(problem)
    if rank.basis is problem.basis:
        return Prepared(problem, null, rank)
    problem, sample = problem.but(basis=rank.basis), sample and sample.but(basis=rank.basis)
    usable = sample and ranks.clean_rank(problem, ranks.gram(sample))
    return Prepared(problem, null, rank, sample if usable else None)


def goal_for(prepared: Prepared, hessian: bool) -> Goal:
    """Within 0.001 standard errors always, and to full precision where that is nearly free."""
    if prepared.problem.small:
        tolerance = 1e-18 if hessian else 1e-12
    else:
        tolerance = 1e-12 if hessian else 1e-6
    if prepared.rank is None or not prepared.problem.loss.can_escape:
        return Goal(tolerance, hessian)
    totals = prepared.problem.source.totals
    lightest = max(totals.least_weight, 1e-6 * totals.weight / totals.rows)
    return Goal(tolerance, hessian, partial(_reach, prepared.rank.root.T / math.sqrt(lightest)))


def _reach(root: Floats, step: Floats) -> float:
    return float(np.linalg.norm(step @ root))


def minimise(
    prepared: Prepared, goal: Goal, start: Floats | None = None, trace: Trace | None = None
) -> Optimum:
    """`start`, in the problem's basis, is trusted to be near the optimum."""
    problem, null, _, sample = prepared
    prices = Prices.of(problem)
    rungs, exact_price = _ladder(prepared, prices)
    coef = first_guess(problem, null) if start is None else start
    metric = _gram_metric(prepared) if start is None else None
    first: Floats | Point = coef
    if sample and start is None:
        rough = minimise(
            prepared._replace(problem=sample, sample=None), _rough_goal(problem, sample)
        )
        exact = exact_price is not None and exact_price <= 1
        point = problem.evaluate(rough.coef, Curvature.OBSERVED if exact else Curvature.NONE)
        if point.finite and point.value < null.loss:  # Far rows can make the sample's fit useless.
            first, coef = point, rough.coef
            cheap = rungs and rungs[0].build and rungs[0].price <= 1
            metric = None if exact else rungs[0].build(coef) if cheap else rough.metric  # type: ignore[misc]
    if metric is None and first is coef and rungs and rungs[0].build:
        metric = rungs.pop(0).build(coef)  # type: ignore[misc]
    return newton(problem, first, goal, Schedule(rungs, exact_price), metric, trace)


def exact_schedule(problem: Problem) -> Schedule:
    """Exact Hessians only, each used for as long as it pays."""
    return Schedule((), _exact_price(problem, Prices.of(problem)))


def _gram_metric(prepared: Prepared) -> Metric | None:
    if prepared.rank is None or prepared.null.curvature is None:
        return None
    return Kronecker(prepared.null.curvature, prepared.rank.root)


def _rough_goal(problem: Problem, sample: Problem) -> Goal:
    """A small share of the sample's own error, which is about one squared error per coefficient."""
    error = math.prod(problem.shape) * problem.source.rows / sample.source.rows
    return Goal(error / 2, steps=30)


def _worthwhile_sample(problem: Problem) -> Problem | None:
    source, prices = problem.source, Prices.of(problem)
    rows = min(max(_ROWS_PER_COLUMN * problem.basis.size, source.rows // 20), source.example.rows)
    if source.held is not None and (5 * rows > source.rows or source.rows < 20_000):
        return None
    saved = prices.of_hessian(source.rows) + source.rows * prices.gradient_per_row
    return _sample(problem, rows) if 4 * prices.of_hessian(rows) < saved else None


def _sample(problem: Problem, rows: int) -> Problem | None:
    """Some rows, weighted to stand for all of them."""
    batch = problem.source.sample(rows)
    if batch.rows == problem.source.rows or not batch.weights().any():
        return None
    weight = batch.weights() * (problem.source.rows / batch.rows)
    return problem.but(source=Source.of(batch._replace(weight=weight), problem.source.classes))


def _exact_price(problem: Problem, prices: Prices) -> float | None:
    if math.prod(problem.shape) > MOST_COEFFICIENTS:
        return None
    return prices.of_hessian(problem.source.rows) / (problem.source.rows * prices.gradient_per_row)


def _ladder(prepared: Prepared, prices: Prices) -> tuple[list[Rung], float | None]:
    """The metrics to try before exact Hessians, in order, and the price of those."""
    problem, sample, rows = prepared.problem, prepared.sample, prepared.problem.source.rows
    exact_price, one_pass = _exact_price(problem, prices), rows * prices.gradient_per_row
    if exact_price is not None and exact_price <= 1:
        return [], exact_price
    rungs: list[Rung] = []
    best_price = exact_price
    if sample and exact_price is not None:
        best_price = prices.of_hessian(sample.source.rows) / one_pass
        rungs = [Rung(best_price, partial(_sample_hessian, sample, rows / sample.source.rows))]
    if best_price is None or best_price > 25:
        rungs = _crude_rungs(prepared, prices, one_pass) + rungs
    return rungs, exact_price


def _crude_rungs(prepared: Prepared, prices: Prices, one_pass: float) -> list[Rung]:
    problem, (scores, size) = prepared.problem, prepared.problem.shape
    rows = min(problem.source.rows, max(12 * size, 4000))
    price = (scores + 1) * (rows * prices.gram_per_row + prices.factor_per_gram) / one_pass
    if scores > 1 and price < 60 and scores * size * size < 50_000_000:
        build: Callable[[Floats], Metric] = partial(Blocks, _sample(problem, rows) or problem)
        return [Rung(price, build, wait) for wait in (4, 6, 25)]
    if prepared.rank is not None:
        return []
    return [Rung(2, partial(Diagonal, problem), wait) for wait in (0, 3, 6, 40)]


def _sample_hessian(sample: Problem, slack: float, coef: Floats) -> Metric:
    """The sample is a share 1 / slack of the rows, so it overstates no curvature by more."""
    return Factored.at(sample, sample.evaluate(coef, Curvature.OBSERVED), slack)
