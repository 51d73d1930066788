"""Lasso paths on many columns, solved on working sets of a few.

A run of alphas is solved on the columns that are in use or are likely to be. One product with the
whole design then checks the optimality conditions of all those alphas at once. Only an answer
that passes is given out, so a poor working set costs time and nothing else.
"""

from collections.abc import Iterator

import numpy as np

from lineal.design.columns import Columns
from lineal.objective.batch import Batch
from lineal.objective.loss import Curvature, Loss
from lineal.objective.penalty import Penalty
from lineal.runtime.arrays import Floats, Mask
from lineal.solvers.penalised.proximal import Found, follow, model_for
from lineal.solvers.problem import NotFinite, Problem
from lineal.sources.source import Source

_NEARLY = 0.9  # A column whose gradient is expected to reach this share of its penalty is tried.
_PATIENCE = 50  # After this many failed checks in a row, the working set only grows.
_ROUGH = 1e-4  # The tolerance while the working set is known to be too small.


def screened(
    source: Source, loss: Loss, penalty: Penalty, alphas: Floats, start: Floats, tolerance: float
) -> Iterator[Found]:
    batch, columns = source.example, Columns(source.example.design)
    free = penalty.l1 == 0
    bound = np.where(free, np.inf, penalty.l1 * source.totals.weight)
    run = int(np.clip(4e6 // (loss.scores * max(source.rows, len(bound))), 1, 12))
    pressure = np.abs(gradients(columns, batch, loss, start[None])[0] / bound).max(axis=0)
    lead = _lead_in(batch, penalty, float(pressure.max()), alphas[0])
    alphas = np.maximum(np.concatenate([lead, alphas]), 1e-300)

    done, end, starts, steps, stalls = 0, _end_of_run(alphas, 0, run), [start], 0, 0
    pressure /= alphas[end - 1]
    chosen = free | start.any(axis=0)
    while True:
        chosen, crowded = _widened(chosen, pressure)
        kept, rough = np.flatnonzero(chosen), crowded and end - done == 1
        part = batch._replace(design=columns.extract(kept))
        problem = Problem.of(Source.of(part, source.classes), loss)
        starts = [coef[:, kept] for coef in starts]
        model = model_for(problem, penalty, starts[0], end - done > 1)
        run_alphas, within = alphas[done:end], _ROUGH if rough else tolerance
        found = list(follow(problem, model, penalty.select(kept), run_alphas, starts, within))
        steps += sum(each.steps for each in found)

        coefs = np.zeros((len(found), *start.shape))
        coefs[..., kept] = [each.coef for each in found]
        pulls = gradients(columns, part, loss, coefs[..., kept])
        pulls /= bound
        pressures = np.abs(pulls).max(axis=1) / run_alphas[:, None]
        failed = (pressures > 1 + 1e-9) @ ~chosen | rough
        passed = int(failed.argmax()) if failed.any() else len(found)
        for k in range(max(len(lead) - done, 0), passed):
            yield found[k]._replace(coef=coefs[k], steps=steps)
        if (done := done + passed) == len(alphas):
            return

        rest = slice(min(passed, len(found) - 1), None)
        starts, pressure = list(coefs[rest]), pressures[rest].max(axis=0)
        if (stalls := 0 if passed else stalls + 1) < _PATIENCE:
            chosen = free | coefs[rest].any(axis=(0, 1))
        if passed:
            end = max(min(_end_of_run(alphas, end, run), done + run + run // 2), end)
            pressure = np.maximum(pressure, _expected(pulls, run_alphas, alphas[end - 1]))


def gradients(columns: Columns, part: Batch, loss: Loss, coefs: Floats) -> Floats:
    """The gradient in every column, at each of coefs[alpha, score, column of `part`]."""
    with np.errstate(all="ignore"):
        scores = part.scores(coefs.reshape(-1, coefs.shape[2])).reshape(*coefs.shape[:2], -1)
        slopes = np.vstack(
            [loss.terms(part.y, e, part.weight, Curvature.NONE).slope for e in scores]
        )
        if part.design.intercept:
            # Its gradient is zero but for rounding, which a column's large mean would multiply.
            weight = part.weights()
            slopes -= slopes.sum(axis=1, keepdims=True) / weight.sum() * weight
        products = columns.products(slopes)
    if not np.isfinite(products.sum()):
        raise NotFinite
    return products.reshape(*coefs.shape[:2], -1)


def _lead_in(batch: Batch, penalty: Penalty, top: float, first: float) -> Floats:
    """Alphas to pass on the way, since a support that nears the row count is hard to guess."""
    if batch.design.ones < batch.rows or penalty.l1_ratio < 0.3 or not 0 < first < top / 200:
        return np.empty(0)
    return np.geomspace(top / 100, first, min(int(1 + np.log(top / 100 / first)), 30), False)


def _end_of_run(alphas: Floats, first: int, most: int) -> int:
    coming = alphas[first : first + most]
    return first + int((coming >= 0.55 * coming[:1]).sum())


def _expected(pulls: Floats, alphas: Floats, alpha: float) -> Floats:
    """Each column's pressure at a smaller alpha, if its gradient keeps its recent course."""
    ahead, back = pulls[-1], max(len(alphas) - 4, 0)
    if alphas[back] > alphas[-1]:
        share = (alphas[-1] - alpha) / (alphas[back] - alphas[-1])
        ahead = ahead + min(share, 5.0) * (ahead - pulls[back])
    return np.abs(ahead).max(axis=0) / alpha


def _widened(chosen: Mask, pressure: Floats) -> tuple[Mask, bool]:
    """Add the columns under most pressure. Also says whether some that must enter found no room."""
    wanted = np.flatnonzero((pressure > _NEARLY) & ~chosen)
    room, crowded = 100 + 2 * int(chosen.sum()), False
    if len(wanted) > room:
        order = np.argpartition(-pressure[wanted], room)
        wanted, crowded = wanted[order[:room]], bool(pressure[wanted[order[room]]] > 1)
    chosen = chosen.copy()
    chosen[wanted if len(wanted) or chosen.any() else 0] = True
    return chosen, crowded
