"""Small summaries of a chunk of numbers that merge into the moments and quantiles of the whole."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from lineal.formula import limits
from lineal.formula.bases import Polynomial
from lineal.runtime.arrays import Floats, Integers

_SKETCH = 1024


@dataclass(frozen=True)
class Moments:
    """A Gauss rule: a few weighted points with the same moments about `center` as a chunk."""

    center: float
    points: Floats
    weights: Floats


def moments(values: Floats, copies: Floats | None, degree: int) -> Moments:
    """Enough to find the orthogonal polynomials up to `degree`."""
    center = float(np.clip(np.average(values, weights=copies), values.min(), values.max()))
    copies = np.ones(len(values)) if copies is None else copies
    shifts, norms = _recurrence(values - center, copies, degree)
    points, vectors = np.linalg.eigh(np.diag(shifts) + np.diag(norms[1:], -1))
    return Moments(center, points, copies.sum() * vectors[0] ** 2)


def orthogonal_polynomial(parts: Sequence[Moments], degree: int) -> tuple[float, Polynomial]:
    """The mean, and the basis, which is of lower degree if there are too few distinct values."""
    center = parts[0].center
    points = np.concatenate([part.center - center + part.points for part in parts])
    shifts, norms = _recurrence(points, np.concatenate([p.weights for p in parts]), degree)
    return center + shifts[0], Polynomial(center, tuple(shifts[:-1]), tuple(norms))


def _recurrence(x: Floats, weights: Floats, degree: int) -> tuple[list[float], list[float]]:
    """Lanczos's process, reorthogonalised so that running out of distinct values is noticed."""
    spread = float(np.abs(x).max()) or 1.0
    x = x / spread
    shifts, norms = [], [float(np.sqrt(weights.sum()))]
    basis = [np.sqrt(weights) / norms[0]]
    while True:
        step = x * basis[-1]
        shifts.append(float(step @ basis[-1]) * spread)
        if len(shifts) > degree:
            return shifts, norms
        for vector in basis[-2:] + basis:
            step -= (step @ vector) * vector
        norm = float(np.linalg.norm(step))
        if not norm > 1e-11:
            return shifts, norms
        norms.append(norm * spread)
        basis.append(step / norm)


@dataclass(frozen=True)
class Sketch:
    """Some of a chunk's order statistics, the first and last among them."""

    size: int
    ranks: Integers
    values: Floats


def sketch(values: Floats, copies: Floats | None, quantiles: int = 0) -> Sketch:
    """It includes the chunk's own quantiles, so that a lone chunk needs no second look."""
    return _sketch(*_ranked(values, copies), quantiles)


def _ranked(values: Floats, copies: Floats | None) -> tuple[Floats, Integers]:
    """The values in order, and the rank at which each one's copies start, with the total last."""
    if copies is None:
        return np.sort(values), np.arange(len(values) + 1)
    order = np.argsort(values)
    starts = np.append(0, np.ceil(copies[order]).cumsum())  # Ranks are whole numbers.
    limits.require_within(starts[-1], limits.RANKED, "rows under a spline, copies included")
    return values[order], starts.astype(np.int64)


def _sketch(values: Floats, starts: Integers, quantiles: int = 0) -> Sketch:
    size = int(starts[-1] - starts[0])
    ranks = np.arange(min(size, _SKETCH))
    if size > _SKETCH:
        ranks = np.union1d(ranks * (size - 1) // (_SKETCH - 1), _neighbours(size, quantiles)[0])
    return Sketch(size, ranks, values[starts.searchsorted(starts[0] + ranks, "right") - 1])


def _neighbours(size: int, quantiles: int) -> tuple[Integers, Floats]:
    """The ranks on either side of evenly spaced quantiles, and how far between them each lies."""
    places = np.linspace(0, 1, quantiles + 2)[1:-1] * (size - 1)
    ranks = np.array([np.floor(places), np.ceil(places)]).astype(np.int64)
    return ranks, places - ranks[0]


Bracket = tuple[float, float]
Closer = list[tuple[int, Sketch]]


def look_closer(values: Floats, copies: Floats | None, brackets: Sequence[Bracket]) -> Closer:
    """For each bracket, how many values are at or below it and a sketch of those inside."""
    values, starts = _ranked(values, copies)
    ends = [
        (values.searchsorted(low, "right"), values.searchsorted(high)) for low, high in brackets
    ]
    return [(int(starts[i]), _sketch(values[i:j], starts[i : j + 1])) for i, j in ends]


def exact_quantiles(
    parts: Sequence[Sketch], quantiles: int, rescan: Callable[[list[Bracket]], list[Closer]]
) -> list[float]:
    """Evenly spaced quantiles. Each scan narrows the candidates some 500-fold."""
    ranks, shares = _neighbours(sum(part.size for part in parts), quantiles)
    brackets = {rank: _bracket(parts, rank) for rank in ranks.ravel().tolist()}
    while wide := sorted({(low, high) for low, high in brackets.values() if low < high}):
        looks = dict(zip(wide, zip(*rescan(wide), strict=True), strict=True))
        for rank, (low, high) in brackets.items():
            if low < high:
                counts, inside = zip(*looks[low, high], strict=True)
                inner_rank = rank - sum(counts)
                if 0 <= inner_rank < sum(part.size for part in inside):
                    brackets[rank] = _bracket(inside, inner_rank)
                else:
                    brackets[rank] = (low, low) if inner_rank < 0 else (high, high)
    below, above = (np.array([brackets[rank][0] for rank in side]) for side in ranks.tolist())
    return np.minimum(below + (above - below) * shares, above).tolist()


def _bracket(parts: Sequence[Sketch], rank: int) -> Bracket:
    """Two values between which the order statistic of that rank must lie."""
    values = np.concatenate([part.values for part in parts])
    order = np.argsort(values, kind="stable")
    under = np.concatenate([np.diff(part.ranks, prepend=-1) for part in parts])[order]
    over = np.concatenate([np.diff(part.ranks, append=part.size) for part in parts])[order]
    high = np.searchsorted(under.cumsum(), rank + 1)
    low = len(values) - 1 - np.searchsorted(over[::-1].cumsum(), over.sum() - rank)
    return float(values[order[low]]), float(values[order[high]])
