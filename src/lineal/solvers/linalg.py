"""Cholesky factors, and the choice of independent columns from a Gram matrix."""

import numpy as np
from scipy.linalg import lapack

from lineal.runtime.arrays import Floats, Integers

# A column whose squared distance from those before it is a smaller share than this is suspect.
_LEAST_PIVOT = 1e-11


def cholesky(matrix: Floats) -> Floats | None:
    """Upper triangular R with RᵀR = matrix, or None if that is not positive definite."""
    root, failed = lapack.dpotrf(matrix.T)
    return None if failed or root[-1, -1] != root[-1, -1] else root


def damped_cholesky(matrix: Floats) -> Floats:
    """The factor of a semidefinite matrix, after the least raising of its diagonal that works."""
    diagonal = np.where(matrix.diagonal() > 0, matrix.diagonal(), 1.0)
    for damping in (1e-14, 1e-11, 1e-8, 1e-4):
        if (root := cholesky(matrix + np.diag(damping * diagonal))) is not None:
            return root
    return np.diag(np.sqrt(diagonal))


def triangle(rows: Floats) -> Floats:
    """R of the QR factorisation."""
    return np.asarray(np.linalg.qr(rows, mode="r"))


def solve(root: Floats, right: Floats) -> Floats:
    """(RᵀR)⁻¹ right"""
    return lapack.dpotrs(root, right)[0]


def solve_upper(root: Floats, right: Floats, transposed: bool = False) -> Floats:
    """R⁻¹ right, or R⁻ᵀ right"""
    return lapack.dtrtrs(root, right, trans=transposed)[0] if right.size else right


def invert_upper(root: Floats) -> Floats:
    return lapack.dtrtri(root)[0]


def condition(root: Floats, diagonal: Floats) -> float:
    """An estimate of the condition number of RᵀR, once that has been scaled to a unit diagonal."""
    return 1 / max(lapack.dpocon(root / np.sqrt(diagonal), 1.0)[0], 1e-300)


def independent(gram: Floats, diagonal: Floats | None = None) -> tuple[Integers, Floats]:
    """The columns that are clearly independent of those to their left, and their factor."""
    diagonal = gram.diagonal() if diagonal is None else diagonal
    root = cholesky(gram)
    if root is not None and (root.diagonal() ** 2 > _LEAST_PIVOT * diagonal).all():
        return np.arange(len(gram)), root
    if len(gram) == 1:
        return np.arange(0), np.empty((0, 0))
    half = len(gram) // 2
    left, left_root = independent(gram[:half, :half], diagonal[:half])
    across = solve_upper(left_root, gram[left, half:], transposed=True)
    right, right_root = independent(gram[half:, half:] - across.T @ across, diagonal[half:])
    corner = np.zeros((len(right), len(left)))
    root = np.block([[left_root, across[:, right]], [corner, right_root]])
    return np.concatenate([left, half + right]), root


def null_vectors(gram: Floats, kept: Integers, root: Floats) -> tuple[Integers, Floats]:
    """The other columns, and for each a row v with v[column] = 1 and gram @ v near zero."""
    others = np.setdiff1d(np.arange(len(gram)), kept)
    vectors = np.zeros((len(others), len(gram)))
    vectors[np.arange(len(others)), others] = 1.0
    if len(kept) and len(others):
        vectors[:, kept] = -solve(root, gram[np.ix_(kept, others)]).T
    return others, vectors
