"""The elastic-net penalty."""

from dataclasses import dataclass, replace

import numpy as np

from lineal.runtime.arrays import Floats, Integers


@dataclass(frozen=True)
class Penalty:
    """The mean loss gains alpha Σ factor (l1_ratio |unit w| + (1 − l1_ratio) (unit w)² / 2).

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
        return elastic_net(coef, self.l1, self.l2)

    def select(self, columns: Integers) -> "Penalty":
        return replace(self, factor=self.factor[columns], unit=self.unit[columns])


def elastic_net(coef: Floats, l1: Floats, l2: Floats) -> float:
    size = np.abs(coef)
    return float(np.vdot(size, l1 + l2 * size / 2))


def change(coef: Floats, target: Floats, slope: Floats, l1: Floats) -> float:
    """slope · (target − coef) plus the change of Σ l1 |coef|, without the rounding of totals."""
    return float((slope * (target - coef) + l1 * (np.abs(target) - np.abs(coef))).sum())
