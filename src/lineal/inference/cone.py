"""The linear programme behind separation: make many margins positive, and none negative."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from lineal.runtime.arrays import Floats, Integers, Mask
from lineal.runtime.errors import LinealError

ROUNDING = 1e-9  # Margins below this share of the largest are zero.


class Constraints(NamedTuple):
    """A matrix M that is never written out whole: M @ v, some rows of M, and the sum of some."""

    dimensions: int
    margins: Callable[[Floats], Floats]
    rows: Callable[[Integers], Floats]
    total: Callable[[Mask], Floats]
    rounding: float = ROUNDING


def widest_direction(constraints: Constraints) -> Floats | None:
    """v with M v ≥ 0 and as many entries positive as any such v has, or None if none can be.

    Each programme maximises the sum of the margins that are still zero, so their solutions add up
    to the answer. It sees only the rows that earlier solutions violated, which are few.
    """
    direction = np.zeros(constraints.dimensions)
    positive = constraints.margins(direction) > 0
    seen = np.empty((0, constraints.dimensions))
    while not positive.all():
        found, margins, seen = _maximise(constraints, constraints.total(~positive), seen)
        gained = (margins > constraints.rounding * max(margins.max(), 1.0)) & ~positive
        if not gained.any():
            break
        direction, positive = direction + found, positive | gained
    return direction if positive.any() else None


def _maximise(
    constraints: Constraints, gain: Floats, seen: Floats
) -> tuple[Floats, Floats, Floats]:
    from scipy.optimize import linprog

    tight = {"primal_feasibility_tolerance": 1e-10, "dual_feasibility_tolerance": 1e-10}
    gain, added = gain / (np.abs(gain).max() or 1.0), np.empty(0, np.intp)
    while True:
        result = linprog(-gain, -seen, np.zeros(len(seen)), bounds=(-1, 1), options=tight)
        if result.x is None:
            raise LinealError(f"The test for separation failed: {result.message}")
        margins = constraints.margins(result.x)
        zero = constraints.rounding * margins.max(initial=0)
        violated = np.setdiff1d(np.flatnonzero(margins < -zero), added)
        if not len(violated):
            return result.x, margins, seen
        worst = violated[np.argsort(margins[violated])]
        most = 4 * constraints.dimensions + 50  # The worst, and a spread of the others for variety.
        worst = np.union1d(worst[:most], worst[:: len(worst) // most + 1])
        rows = constraints.rows(worst)
        rows /= np.maximum(np.abs(rows).max(axis=1, keepdims=True), 1e-6)
        seen, added = np.vstack([seen, np.unique(rows, axis=0)]), np.union1d(added, worst)
