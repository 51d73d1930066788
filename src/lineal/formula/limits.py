"""Sizes past which a formula is refused, before anything large is allocated."""

from lineal.runtime.errors import LinealError

LENGTH = 1_000_000
NESTING = 60
EXPANSION = 500_000
INTERACTION = 8
DEGREE = 30
KNOTS = 1_000
COLUMNS = 1_000_000
COMPUTED = 4_000_000_000
RANKED = 10**15


def require_within(size: float, limit: int, what: str) -> None:
    if size > limit:
        raise LinealError(f"The formula is too large: the limit is {limit:,} {what}. Simplify it.")
