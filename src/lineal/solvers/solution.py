"""What every solver returns."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from lineal.runtime.arrays import Floats

if TYPE_CHECKING:
    from lineal.solvers.trace import Trace


@dataclass
class Solution:
    """coef[score, column] in the user's units. `status` is "converged", "separated" or "limit"."""

    coef: Floats
    status: str
    steps: int
    optimality: float
    trace: "Trace | None" = None
