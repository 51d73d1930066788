"""Linear models with the exact answer by default, fast."""

from lineal.runtime.errors import (
    AliasWarning,
    ConvergenceWarning,
    LinealError,
    LinealWarning,
    MissingDataWarning,
    SeparationWarning,
)

__version__ = "0.1.0"

__all__ = [
    "AliasWarning",
    "ConvergenceWarning",
    "LinealError",
    "LinealWarning",
    "MissingDataWarning",
    "SeparationWarning",
]
