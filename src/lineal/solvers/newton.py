"""Newton's method with a line search: coef ← coef − t H⁻¹ gradient.

With the exact Hessian at every step this is IRLS. Where Hessians cost more than gradients, H is a
cheaper or older metric with BFGS corrections, and a `Schedule` says when to buy a better one.
Gradients are always exact and over all rows, so the metric decides the speed and never the answer.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from lineal.objective.loss import Curvature
from lineal.runtime import progress
from lineal.runtime.arrays import Floats
from lineal.solvers.metrics import Factored, Memory, Metric
from lineal.solvers.problem import NotFinite, Point, Problem
from lineal.solvers.schedule import EXACT, Schedule
from lineal.solvers.trace import Trace

Ending = Literal["converged", "drifting", "blocked", "limit"]


@dataclass(frozen=True)
class Goal:
    """When to stop.

    `tolerance` bounds the squared distance from the optimum in standard errors, before the last
    step. `reach` bounds how far a step moves any row's score. Given that, steps that stay long
    while the loss stops falling end the search as "drifting": the optimum may be at infinity.
    """

    tolerance: float
    hessian: bool = False  # Whether to end with the exact Hessian.
    reach: Callable[[Floats], float] | None = None
    false_alarms: int = 0  # After each, drift is declared later. After two, only at rounding.
    inside: bool = False  # Whether to end as "blocked" if a step leaves the loss's domain.
    steps: int = 5000


class Optimum(NamedTuple):
    """`step` is the last one taken, and `metric` the one that gave it."""

    coef: Floats
    ending: Ending
    steps: int
    error: float
    loss: float
    step: Floats
    metric: Metric


def newton(
    problem: Problem,
    start: Floats | Point,
    goal: Goal,
    schedule: Schedule | None = None,
    metric: Metric | None = None,
    trace: Trace | None = None,
) -> Optimum:
    """Minimise from a start inside the loss's domain. By default, every Hessian is exact."""
    schedule = schedule or Schedule()
    fresh = metric is None
    point = start if isinstance(start, Point) else problem.evaluate(start, _curvature(fresh))
    if not point.finite:
        raise NotFinite
    if trace is not None and trace.start is None:
        trace.start = problem.basis.to_user(point.coef)
    memory = Memory(metric or Factored.at(problem, point))
    judge = _Judge(problem, goal, point)
    count, ending, shortened = 0, None, False
    while count < goal.steps:
        count += 1
        progress.report("Fitting, step", count)
        step = -memory.solve(point.gradient)
        decrement = -float(np.vdot(point.gradient, step))
        ending = judge.verdict(point, step, decrement, memory.metric, fresh)
        if ending:
            break
        rung = (
            EXACT
            if judge.wants_exact and schedule.can_be_exact
            else schedule.next(judge.distance, judge.slow_steps > 0, shortened)
        )
        moved = _line_search(problem, point, step, decrement, _curvature(rung is EXACT), goal)
        if moved is None and (fresh or not schedule.can_be_exact):
            ending = judge.stuck(point, step)
            break
        if moved is None:
            rung, moved = EXACT, problem.evaluate(point.coef, Curvature.OBSERVED)
        shortened = np.abs(moved.coef - point.coef).max() < 0.02 * np.abs(step).max()
        fresh = rung is EXACT
        if not fresh:
            memory.learn(moved.coef - point.coef, moved.gradient - point.gradient)
        if rung is not None:
            memory.rebase(Factored.at(problem, moved) if fresh else rung.metric_at(moved.coef))
        point = moved
        if trace is not None:
            _record(trace, problem, point.coef, point.value, decrement)
    coef, loss = point.coef, point.sums.value
    if ending == "converged":  # The last step is too short to need a look at the rows.
        coef, loss = coef + step, loss + float(np.vdot(point.sums.gradient, step)) + decrement / 2
        if trace is not None:
            _record(trace, problem, coef, point.value - decrement / 2, decrement)
    return Optimum(coef, ending or "limit", count, judge.error, max(loss, 0), step, memory.metric)


def _curvature(exact: bool) -> Curvature:
    return Curvature.OBSERVED if exact else Curvature.NONE


def _record(trace: Trace, problem: Problem, coef: Floats, value: float, decrement: float) -> None:
    loss = value / problem.source.totals.weight
    trace.record(problem.basis.to_user(coef), loss=loss, decrement=decrement)


def _line_search(
    problem: Problem, point: Point, step: Floats, decrement: float, curvature: Curvature, goal: Goal
) -> Point | None:
    """The first point along the step that is clearly lower, or None."""
    # Where curvature has all but vanished, Newton's step is absurdly long.
    longest = 1e3 * max(np.abs(point.coef).max(), 1.0) if goal.reach else math.inf
    length = min(1.0, longest / np.abs(step).max(initial=1e-300))
    for _ in range(60):
        trial = problem.evaluate(point.coef + length * step, curvature)
        rise, slope = trial.value - point.value, float(np.vdot(trial.gradient, step))
        if not math.isfinite(rise + slope):
            if goal.inside:
                return None
            length *= 0.5 if math.isnan(rise) else 0.1
            continue
        # Near the optimum, rounding hides the fall in value but not the slope.
        if rise <= -1e-4 * length * decrement or (
            rise <= 1e-9 * abs(point.value) and abs(slope) <= 0.9 * decrement
        ):
            return trial
        if length * decrement <= 1e-15 * abs(point.value):
            break
        length *= min(max(length * decrement / (2 * (rise + length * decrement)), 0.1), 0.5)
    return None


def _is_within(share: float, step: Floats, point: Point) -> bool:
    """For a fit so exact that its standard errors are no more than rounding."""
    return bool(np.abs(step).max() <= share * np.abs(point.coef).max())


class _Judge:
    """Watches the decrement gradientᵀ H⁻¹ gradient, which is twice the loss still to be gained."""

    def __init__(self, problem: Problem, goal: Goal, start: Point) -> None:
        self._goal, self._problem, self._first_value = goal, problem, start.value
        self.error = self.distance = math.inf
        self.wants_exact = False
        self.slow_steps = 0
        self._decrements: list[float] = []

    def verdict(
        self, point: Point, step: Floats, decrement: float, metric: Metric, fresh: bool
    ) -> Ending | None:
        goal, before = self._goal, self.error
        self.error = metric.squared_error(step, decrement) / self._dispersion(point)
        if metric.crude:
            self.error /= 1 - self._rate(
                decrement
            )  # All the steps still to come, and not just one.
        # The last step gains as the one before did, though not past what the metric's slack allows.
        trusted = metric.slack <= 2 and not goal.hessian and 0 < self.error < before < math.inf
        self.distance = (
            self.error * (max(self.error / before, 1 / 16) if trusted else 1) / goal.tolerance
        )
        slow = self.error > 0.2 * before
        self.slow_steps = self.slow_steps + 1 if slow and (fresh or self.error < 1e-3) else 0
        at_rounding = fresh and slow and (self.error < 1e-9 or _is_within(1e-12, step, point))
        close = self.distance <= 1 or at_rounding
        early = max(1e-3, 1e-4 * point.value / self._dispersion(point))
        creeping = self.slow_steps >= 3 and self.error < (early, 1e-3, 0)[goal.false_alarms]
        # The next point is expected to pass, so have its Hessian ready.
        self.wants_exact = goal.hessian and self.distance * min(self.error / before, 1) <= 1
        if (close or creeping) and self._is_long(step):
            self.wants_exact = True
            settled = creeping or self.error < (1e-12, 1e-12, 1e-26)[goal.false_alarms]
            return "drifting" if settled and (fresh or metric.crude) else None
        if close and (fresh or not goal.hessian):
            singular = isinstance(metric, Factored) and metric.singular
            return "drifting" if singular and goal.reach else "converged"
        return None

    def stuck(self, point: Point, step: Floats) -> Ending:
        """The ending when no point along an exact Newton step is lower."""
        if self._goal.inside:
            return "blocked"
        if self._is_long(step):
            return "drifting"
        return "converged" if self.error < 1e-6 or _is_within(1e-7, step, point) else "limit"

    def _rate(self, decrement: float) -> float:
        """The factor by which a step has lately cut the decrement."""
        self._decrements.append(max(decrement, 1e-300))
        recent = self._decrements[-max(6, len(self._decrements) // 4) :]
        if len(recent) < 3:
            return 0.9
        return min((max(recent[-2:]) / max(recent[:2])) ** (1 / (len(recent) - 2)), 0.999)

    def _is_long(self, step: Floats) -> bool:
        return self._goal.reach is not None and self._goal.reach(step) > 0.02

    def _dispersion(self, point: Point) -> float:
        """The size of the loss that one squared standard error stands for."""
        totals = self._problem.source.totals
        if not self._problem.loss.estimates_dispersion:
            # Tiny weights or rates make errors huge, which is no reason to stop early.
            size = (
                totals.weight
                if self._goal.reach is None
                else min(totals.weight, 1e3 * self._first_value)
            )
            return min(1.0, max(size, 1e-15 * totals.weight) / totals.rows)
        deviance = 2 * max(point.value, 1e-300)
        return deviance / max(totals.rows, min(totals.weight, 1e4 * totals.rows))
