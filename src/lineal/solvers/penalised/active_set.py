"""The exact minimum of a quadratic plus an elastic net, by direct solves on the support.

    gradientᵀd + dᵀHd / 2 + Σ l1 |coef + d| + Σ l2 (coef + d)² / 2

With the signs held fixed this is a linear system. Each round lets in the zeros that break the
optimality conditions most, solves, and pins at zero whatever would change its sign. Unlike
coordinate descent, it does not slow down when columns are correlated, and it needs no compiling.
"""

import numpy as np

from lineal.objective.penalty import change
from lineal.runtime.arrays import Floats
from lineal.solvers import linalg

# Raising the diagonal by such a share lets a support hold dependent columns for a round.
_DAMPINGS = (1e-12, 1e-9, 1e-5, 1.0)


def minimise(
    hessian: Floats, gradient: Floats, coef: Floats, l1: Floats, l2: Floats, tolerance: float
) -> tuple[Floats, bool]:
    """The minimum, and whether Σ violation² / curvature came down to `tolerance` or to rounding."""
    curvature = hessian.diagonal() + l2
    curvature[curvature <= 0] = 1.0
    coef, slope, free = coef.copy(), gradient + l2 * coef, l1 == 0
    for _ in range(200 + len(coef)):
        sign = np.sign(coef)
        held = (sign != 0) | free
        violation = np.where(held, slope + l1 * sign, np.maximum(np.abs(slope) - l1, 0.0))
        violation *= violation / curvature
        if violation.sum() <= tolerance:
            return coef, True
        support, entering = held.nonzero()[0], ((violation > 0) & ~held).nonzero()[0]
        if len(entering) > (most := 16 + len(support) // 2):
            entering = entering[np.argpartition(-violation[entering], most)[:most]]
        sign[entering], sign[free] = -np.sign(slope[entering]), 0.0
        moving = np.concatenate([support, entering])
        rows = hessian.take(moving, axis=0)
        block = rows.take(moving, axis=1)
        start = coef[moving]
        for damping in _DAMPINGS:
            block.flat[:: len(block) + 1] = curvature[moving] * (1 + damping)
            target = _descend(block, start, slope[moving], sign[moving], l1[moving])
            if target is not None:
                break
        else:
            return coef, True
        coef[moving], step = target, target - start
        slope += step @ rows
        slope[moving] += l2[moving] * step
    return coef, False


def _descend(
    block: Floats, start: Floats, slope: Floats, sign: Floats, l1: Floats
) -> Floats | None:
    """A lower point with the given signs or zeros, or None if rounding hides it."""
    if (root := linalg.cholesky(block)) is None:
        return None
    unpinned = start - linalg.solve(root, slope + l1 * sign)
    for bold in (True, False):
        target = _keep_signs(root, start, unpinned, sign, bold)
        step = target - start
        if change(start, target, slope + block @ step / 2, l1) < 0:
            return target
    return None


def _keep_signs(root: Floats, start: Floats, unpinned: Floats, sign: Floats, bold: bool) -> Floats:
    """Pin coefficients at zero, by Lagrange multipliers on the same factor, until none crosses.

    Pinning all that cross at once is `bold` and nearly always works. Walking to the first crossing
    and pinning that one always does.
    """
    target, pinned, responses = unpinned, np.empty(0, np.intp), np.empty((len(start), 0))
    while len(crossing := (target * sign < 0).nonzero()[0]):
        if not bold:
            share = start[crossing] / (start[crossing] - target[crossing])
            start = start + share.min() * (target - start)
            start[start * sign < 0] = 0.0
            crossing = crossing[share == share.min()]
        units = np.zeros((len(start), len(crossing)), order="F")
        units[crossing, np.arange(len(crossing))] = 1.0
        pinned = np.concatenate([pinned, crossing])
        responses = np.concatenate([responses, linalg.solve(root, units)], axis=1)
        inner = linalg.cholesky(responses[pinned])
        inner = linalg.damped_cholesky(responses[pinned]) if inner is None else inner
        target = unpinned - responses @ linalg.solve(inner, unpinned[pinned])
        target[pinned] = 0.0
    return target
