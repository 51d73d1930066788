"""An encoding as plain JSON, and back with every field checked."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from math import isfinite
from sys import float_info
from typing import Any

from lineal.formula import limits
from lineal.formula.arithmetic import Scales
from lineal.formula.bases import Polynomial, Powers, Spline
from lineal.formula.expression import scalings_in
from lineal.formula.factors import (
    CategoryOptions,
    Factor,
    PolynomialOptions,
    SplineOptions,
    Term,
    read_factor,
)
from lineal.formula.layout import Coding, Codings
from lineal.formula.levels import Levels
from lineal.formula.syntax import read_expression
from lineal.formula.variables import Variable
from lineal.runtime.errors import LinealError, quoted

_KINDS = ("text", "float", "integer", "boolean", "date")


def dump(
    intercept: bool,
    terms: Sequence[Term],
    variables: Mapping[str, Variable],
    codings: Codings,
    scales: Scales,
) -> dict[str, Any]:
    factors = {text: _dump_coding(coding) for text, coding in codings.items()}
    return {
        "intercept": intercept,
        "terms": [[factor.text for factor in term] for term in terms],
        "variables": {name: dump_variable(variable) for name, variable in variables.items()},
        "factors": {text: fields for text, fields in factors.items() if fields},
        "scales": {text: {"center": c, "scale": s} for text, (c, s) in scales.items()},
    }


def dump_variable(variable: Variable) -> dict[str, Any]:
    fields: dict[str, Any] = {"kind": variable.kind, "gaps": variable.gaps}
    if variable.kind != "text":
        fields |= {"min": variable.min, "max": variable.max, "mean": variable.mean}
    if variable.levels:
        fields |= {"levels": list(variable.levels), "counts": list(variable.counts)}
    return fields


def _dump_coding(coding: Coding) -> dict[str, Any]:
    if isinstance(coding, Levels):
        reference = coding.names[coding.reference]
        return {"levels": list(coding.names), "counts": list(coding.counts), "reference": reference}
    if isinstance(coding, Polynomial):
        return {"center": coding.center, "shifts": list(coding.shifts), "norms": list(coding.norms)}
    return {"knots": list(coding.knots)} if isinstance(coding, Spline) else {}


def _require(condition: object, field: str) -> None:
    if not condition:
        raise LinealError(
            f"The saved encoding is damaged: {quoted(field)} is missing or not valid. "
            "Fit and save the model again."
        )


def _checked(value: Any, kind: type, field: str) -> Any:
    if kind is float:
        _require(type(value) in (int, float) and abs(value) <= float_info.max, field)
        return float(value)
    _require(kind is not int or (isinstance(value, int) and 0 <= value < 2**63), field)
    _require(type(value) is kind, field)
    return value


def _field(data: object, field: str, kind: type) -> Any:
    return _checked(data.get(field) if isinstance(data, dict) else None, kind, field)


def _items(data: object, field: str, kind: type) -> tuple[Any, ...]:
    return tuple(_checked(item, kind, field) for item in _field(data, field, list))


def load(data: object) -> tuple[bool, list[Term], dict[str, Variable], Codings, Scales]:
    variables = {
        _checked(name, str, "variables"): load_variable(fields)
        for name, fields in _field(data, "variables", dict).items()
    }
    texts = _items(data, "terms", list)
    limits.require_within(len(texts), limits.EXPANSION, "terms")
    _require(all(0 < len(term) <= limits.INTERACTION for term in texts), "terms")
    distinct = dict.fromkeys(_checked(text, str, "terms") for term in texts for text in term)
    factors = {text: read_factor(read_expression(text, variables), variables) for text in distinct}
    _require(all(text == factor.text for text, factor in factors.items()), "terms")
    _require(all(len(set(term)) == len(term) for term in texts), "terms")
    _require(len(set(map(frozenset, texts))) == len(texts), "terms")
    used = {name for factor in factors.values() for name in factor.expression.columns}
    _require(used == variables.keys(), "variables")
    learned, scales = _field(data, "factors", dict), _field(data, "scales", dict)
    codings = {text: _load_coding(f, learned.get(text), variables) for text, f in factors.items()}
    calls = [call.text for factor in factors.values() for call in scalings_in(factor.expression)]
    return (
        _field(data, "intercept", bool),
        [tuple(factors[text] for text in term) for term in texts],
        variables,
        {text: coding for text, coding in codings.items() if coding is not None},
        {text: _load_scale(scales.get(text)) for text in calls},
    )


def load_variable(fields: Any) -> Variable:
    kind, gaps = _field(fields, "kind", str), _field(fields, "gaps", int)
    _require(kind in _KINDS, "kind")
    levels, counts = _load_levels(fields) if kind == "text" or "levels" in fields else ((), ())
    if kind == "text":
        return Variable(kind, levels=levels, counts=counts, gaps=gaps)
    low, high, mean = (_field(fields, field, float) for field in ("min", "max", "mean"))
    _require(low <= mean <= high, "mean")
    return Variable(kind, low, high, mean, levels, counts, gaps)


def _load_levels(fields: object) -> tuple[tuple[str, ...], tuple[float, ...]]:
    levels, counts = _items(fields, "levels", str), _items(fields, "counts", float)
    _require(0 < len(levels) == len({level.strip() for level in levels}), "levels")
    _require(len(counts) == len(levels) and min(counts) > 0 and isfinite(sum(counts)), "counts")
    return levels, tuple(
        int(count) if count % 1 == 0 and count < 2**53 else count for count in counts
    )


def _load_scale(fields: object) -> tuple[float, float]:
    center, scale = _field(fields, "center", float), _field(fields, "scale", float)
    _require(scale, "scale")
    return center, scale


def _load_coding(factor: Factor, fields: object, variables: dict[str, Variable]) -> Coding | None:
    name, options = factor.expression.name, factor.options
    is_text = name is not None and variables[name].kind == "text"
    if isinstance(options, CategoryOptions) or (is_text and options is None):
        levels, counts = _load_levels(fields)
        reference = _field(fields, "reference", str)
        _require(reference in levels, "reference")
        return Levels(levels, counts, not is_text, levels.index(reference))
    if isinstance(options, SplineOptions):
        knots = _items(fields, "knots", float)
        _require(len(knots) == len(options.knots) + options.quantiles + 2, "knots")
        _require(knots[0] < knots[-1] and all(a <= b for a, b in pairwise(knots)), "knots")
        return Spline(knots, options.degree, options.intercept)
    if isinstance(options, PolynomialOptions) and not options.raw:
        shifts, norms = _items(fields, "shifts", float), _items(fields, "norms", float)
        _require(len(shifts) == options.degree == len(norms) - 1 and min(norms) > 0, "norms")
        return Polynomial(_field(fields, "center", float), shifts, norms)
    _require(fields is None, factor.text)
    return Powers(options.degree) if isinstance(options, PolynomialOptions) else None
