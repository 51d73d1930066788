"""The elastic-net penalty."""

from dataclasses import dataclass

import numpy as np

from lineal.runtime.arrays import Floats


@dataclass(frozen=True)
class Penalty:
    """alpha Σ factor (l1_ratio |unit · w| + (1 − l1_ratio) (unit · w)² / 2), added to the mean loss.

    `factor` and `unit` have an entry per column. The intercept's factor is 0. A column's unit is
    its standard deviation if the penalty sees standardised columns, and otherwise 1.
    """

    alpha: float
    l1_ratio: float
    factor: Floats
    unit: Floats

    @property
    def l1(self) -> Floats:
        return self.alpha * self.l1_ratio * self.factor * self.unit

    @property
    def l2(self) -> Floats:
        return self.alpha * (1 - self.l1_ratio) * self.factor * self.unit**2

    def value(self, coef: Floats) -> float:
        return float((self.l1 * np.abs(coef) + self.l2 * coef * coef / 2).sum())
