"""The things that terms are products of: columns, arithmetic, categories and bases."""

from collections.abc import Collection
from dataclasses import dataclass

from lineal.formula import limits
from lineal.formula.expression import Expression, checked
from lineal.formula.syntax import Node, arguments, elements, literal, write
from lineal.runtime.errors import LinealError, quoted


@dataclass(frozen=True)
class CategoryOptions:
    reference: str | None = None
    levels: tuple[str, ...] | None = None


@dataclass(frozen=True)
class PolynomialOptions:
    degree: int
    raw: bool


@dataclass(frozen=True)
class SplineOptions:
    degree: int
    intercept: bool
    quantiles: int
    knots: tuple[float, ...]
    lower: float | None
    upper: float | None


@dataclass(frozen=True)
class GapIndicator:
    """Marks the factor that is 1 where its column has a gap."""


Options = CategoryOptions | PolynomialOptions | SplineOptions | GapIndicator | None


@dataclass(frozen=True, eq=False)
class Factor:
    """`text` reads back to the factor, and `label` is its part of a term's name."""

    text: str
    label: str
    expression: Expression
    options: Options = None


Term = tuple[Factor, ...]


def read_factor(node: Node, names: Collection[str]) -> Factor:
    text = write(node)
    label = node.value if node.kind == "name" else text[1:-1] if node.kind == "braces" else text
    reader = _READERS.get(node.function)
    inner, options = reader(node) if reader else (node, None)
    expression = checked(inner, names, scalings=True)
    if not expression.columns:
        raise LinealError(f"The term {quoted(text)} uses no column. Remove it.")
    return Factor(text, label, expression, options)


def _category(call: Node) -> tuple[Node, Options]:
    given = arguments(call, "x", "contrasts", "levels", "ref")
    reference = _treatment_base(given["contrasts"]) if "contrasts" in given else None
    if reference is not None and "ref" in given:
        raise LinealError(f"{quoted(write(call))} gives two reference levels. Keep one.")
    reference = given.get("ref", reference)
    levels = tuple(map(_level, elements(given["levels"]))) if "levels" in given else None
    return given["x"], CategoryOptions(None if reference is None else _level(reference), levels)


def _treatment_base(node: Node) -> Node | None:
    if node.kind not in ("name", "call") or node.value not in ("Treatment", "contr.treatment"):
        raise LinealError(
            f"{quoted(write(node))} is not treatment coding, the only kind there is. To choose "
            'the reference level, write C(x, ref="level").'
        )
    keyword = "reference" if node.value == "Treatment" else "base"
    return arguments(node, keyword)[keyword] if node.args else None


def _level(node: Node) -> str:
    if node.kind == "text":
        return node.value.strip()
    if node.kind == "name":
        raise LinealError(f"The level {quoted(node.value)} needs quotes around it.")
    literal(node)
    return write(node)


def _whole(call: Node, node: Node | None, default: int, least: int, most: int) -> int:
    value = float(default) if node is None else literal(node)
    if not (least <= value <= most and value.is_integer()):
        raise LinealError(
            f"{quoted(write(call))} has {value:g} where a whole number from {least} to {most:,} "
            "should be."
        )
    return int(value)


def _polynomial(call: Node) -> tuple[Node, Options]:
    given = arguments(call, "x", "degree", "raw")
    degree = _whole(call, given.get("degree"), 1, 1, limits.DEGREE)
    return given["x"], PolynomialOptions(degree, bool(_whole(call, given.get("raw"), 0, 0, 1)))


def _spline(call: Node) -> tuple[Node, Options]:
    bounds = ("lower_bound", "upper_bound")
    given = arguments(call, "x", "df", "knots", "degree", "include_intercept", *bounds)
    if "df" in given and "knots" in given:
        raise LinealError(f"{quoted(write(call))} gives both df and knots. Keep one.")
    degree = _whole(call, given.get("degree"), 3, 0, limits.DEGREE)
    intercept = _whole(call, given.get("include_intercept"), 0, 0, 1)
    knots = sorted(map(literal, elements(given["knots"]))) if "knots" in given else []
    limits.require_within(len(knots), limits.KNOTS, "knots in a spline")
    least = degree + intercept
    df = _whole(
        call, given.get("df"), least, 0 if knots and not least else least or 1, limits.KNOTS
    )
    lower, upper = (literal(given[bound]) if bound in given else None for bound in bounds)
    options = SplineOptions(degree, bool(intercept), df - least, tuple(knots), lower, upper)
    return given["x"], options


def _gap_indicator(call: Node) -> tuple[Node, Options]:
    inner = arguments(call, "x")["x"]
    if inner.kind != "name":
        raise LinealError(f"In {quoted(write(call))}, is_missing takes the name of a column.")
    return inner, GapIndicator()


_READERS = {"C": _category, "poly": _polynomial, "bs": _spline, "is_missing": _gap_indicator}
