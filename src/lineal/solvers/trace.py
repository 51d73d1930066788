"""The record of a solver's steps."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from lineal.runtime.arrays import Floats

if TYPE_CHECKING:
    import polars as pl

MOST_CELLS = 2_000_000


class Trace:
    """The coefficients after each step, in the user's units, and what the solver saw at it.

    Memory is bounded: when the record is full, every other step is forgotten, and only steps at
    that spacing are kept from then on. The latest step is always there.
    """

    def __init__(self, terms: Sequence[str]) -> None:
        self.terms = terms
        self.start: Floats | None = None
        self._steps: list[tuple[int, Floats, dict[str, Any]]] = []
        self._spacing = 1

    def __len__(self) -> int:
        return len(self._steps)

    def record(self, coef: Floats, **seen: Any) -> None:
        """Add a step. `coef` is [score, column]."""
        number = self._steps[-1][0] + 1 if self._steps else 1
        if (number - 1) % self._spacing:
            self._steps.pop()
        self._steps.append((number, np.array(coef), seen))
        if len(self._steps) > max(MOST_CELLS // (coef.size + 100), 8):
            self._spacing *= 2
            self._steps[:-1] = [step for step in self._steps[:-1] if step[0] % self._spacing == 0]

    @property
    def coef(self) -> Floats:
        """A row per step, shaped like the fit's `coef`."""
        if not self._steps:
            return np.empty((0, len(self.terms)))
        coef = np.array([coef for _, coef, _ in self._steps])
        return coef[:, 0] if coef.shape[1] == 1 else coef

    def table(self) -> "pl.DataFrame":
        """A row per step: what the solver saw, then the coefficients that it left."""
        import polars as pl

        columns: dict[str, Any] = {"step": [number for number, _, _ in self._steps]}
        for name in dict.fromkeys(name for _, _, seen in self._steps for name in seen):
            columns[name] = [seen.get(name) for _, _, seen in self._steps]
        coef = self.coef
        for index in np.ndindex(coef.shape[1:]):
            name = self.terms[index[-1]] + "".join(f" ({line + 1})" for line in index[:-1])
            columns[f"coef {name}" if name in columns else name] = coef[(slice(None), *index)]
        return pl.DataFrame(columns, strict=False)
