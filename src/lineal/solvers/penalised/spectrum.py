"""Ridge regression at many alphas from one eigendecomposition."""

import numpy as np

from lineal.runtime.arrays import Floats


class Spectrum:
    """Solves (gram + alpha · diag(l2)) step = right. Unpenalised columns are eliminated first."""

    def __init__(self, gram: Floats, l2: Floats) -> None:
        self.gram, self.l2, self.free, self.some = gram, l2, l2 == 0, l2 > 0
        corner, across = gram[self.free][:, self.free], gram[self.free][:, self.some]
        self.inverse = np.linalg.inv(corner)
        self.shares, units = self.inverse @ across, np.sqrt(l2[self.some])
        rest = gram[self.some][:, self.some] - across.T @ self.shares
        self.values, vectors = np.linalg.eigh(rest / np.outer(units, units))
        self.vectors = vectors / units[:, None]

    def minimum(self, gradient: Floats, alpha: float, tolerance: float) -> Floats | None:
        """From the gradient at zero. None if the columns' units cost the eigenvalues too much."""
        coef, slope = np.zeros(len(gradient)), gradient
        for _ in range(3):
            pull = slope[self.some] - slope[self.free] @ self.shares
            step = self.vectors @ (pull @ self.vectors / (self.values.clip(0) + alpha))
            coef[self.some] -= step
            coef[self.free] -= self.inverse @ slope[self.free] - self.shares @ step
            slope = gradient + self.gram @ coef + alpha * self.l2 * coef
            # No direction is flatter than the ridge makes it, which bounds what is left to gain.
            if np.sum(slope[self.some] ** 2 / self.l2[self.some]) <= alpha * tolerance:
                return coef
        return None
