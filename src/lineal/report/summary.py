"""The summary of a fit as plain text."""

import math
import textwrap
from collections.abc import Iterator, Sequence
from itertools import zip_longest
from typing import TYPE_CHECKING, Any

import numpy as np

from lineal.report.coefficients import coefficient_columns, ratio_name
from lineal.runtime.errors import counted, listing, printable, quoted

if TYPE_CHECKING:
    import polars as pl

    from lineal.model.result import Fit

MOST_ROWS = 2000
_WIDTH = 100
_TITLES = {
    "linear": "Linear regression",
    "logistic": "Logistic regression",
    "perceptron": "Perceptron",
    "tanh": "Tanh unit",
    "fisher": "Fisher's discriminant",
    "svm": "Linear support vector machine",
    "nonlinear": "Nonlinear least squares",
}
_STATISTICS = {
    "r2": "R-squared",
    "adj_r2": "Adjusted R-squared",
    "f_statistic": "F statistic",
    "deviance": "Deviance",
    "null_deviance": "Null deviance",
    "df_resid": "Residual df",
    "loglik": "Log-likelihood",
    "aic": "AIC",
    "bic": "BIC",
    "theta_se": "Theta's std. error",
    "smearing": "Smearing factor",
}
_SAID_ELSEWHERE = ("nobs", "rows_dropped", "clusters", "separated_rows", "firth_penalty")


class Summary(str):
    """Text that shows as itself in a notebook or at the prompt."""

    def __repr__(self) -> str:
        return str(self)


def summary(fit: "Fit") -> Summary:
    parts = [
        "\n".join([title(fit), *map(_wrapped, description(fit))]),
        aligned(coefficient_rows(fit), left=1 + (np.ndim(fit.coef) > 1)),
        _in_columns(figures(fit)),
        "\n".join(
            _wrapped(f"{'Warning' if kind else 'Note'}: {text}")
            for text, kind in fit.estimate.notes
        ),
    ]
    return Summary("\n\n".join(filter(None, parts)))


def title(fit: "Fit") -> str:
    name = _TITLES.get(fit.model, "")
    if fit.model == "glm" and fit.family is not None:
        family = fit.family.name.replace("_", " ") + f" (power {fit.options.power})" * bool(
            fit.options.power
        )
        name = f"Generalised linear model, {family} with {fit.family.link.name} link"
    elif fit.model == "logistic" and len(fit.classes or ()) > 2:
        name = "Softmax regression"
    return f"{name}: {printable(' '.join(fit.formula.split()))}" if fit.formula else name


def description(fit: "Fit") -> Iterator[str]:
    """Sentences on the rows, the classes, the errors and the solver."""
    options, stats, classes = fit.options, fit.stats, fit.classes
    rows = f"{stats['nobs']:,.10g} rows"
    rows += f" ({stats['rows_dropped']:,} dropped)" if stats.get("rows_dropped") else ""
    extras = [f"{options.weight_kind} weights {quoted(options.weights)}"] * bool(options.weights)
    extras += [
        f"{role} {quoted(name)}"
        for role in ("offset", "exposure")
        if (name := getattr(options, role))
    ]
    yield f"{', '.join([rows, *extras])}."
    if classes and len(classes) == 2:
        yield f"The event is {quoted(classes[1])}, against {quoted(classes[0])}."
    elif classes:
        against = len(np.atleast_2d(fit.coef)) < len(classes)
        yield (
            f"Classes: {listing(classes, 20)}."
            + f" The reference is {quoted(classes[0])}." * against
        )
    if options.firth:
        yield "Estimates are Firth's bias-reduced ones."
    if options.penalised and fit.model != "svm":
        kind = {0: "Ridge", 1: "Lasso"}.get(
            options.l1_ratio, f"Elastic-net (l1_ratio {options.l1_ratio:g})"
        )  # type: ignore[call-overload]
        columns = "standardised" if options.standardize else "raw"
        yield f"{kind} penalty on {columns} columns, so there are no standard errors or p-values."
    if options.covariance == "cluster":
        yield f"Standard errors are clustered on {stats.get('clusters', 0):,} groups of {quoted(options.cluster)}."
    elif options.covariance != "classical":
        yield f"Standard errors are robust ({options.covariance})."
    endings = {
        "converged": "Converged in",
        "separated": "Found separation in",
        "limit": "Stopped at the limit, after",
    }
    if fit.estimate.steps > 1 or fit.status != "converged":
        yield f"{endings[fit.status]} {counted(fit.estimate.steps, 'step')}."


def figures(fit: "Fit") -> list[tuple[str, str]]:
    """The statistics of a fit, named and formatted."""
    stats = {k: v for k, v in fit.stats.items() if k not in _SAID_ELSEWHERE and not math.isnan(v)}
    names = dict(_STATISTICS)
    if fit.model in ("linear", "nonlinear"):
        names |= {"deviance": "Residual sum of squares", "dispersion": "Residual std. error"}
        stats = {
            k: abs(v) ** 0.5 if k == "dispersion" else v
            for k, v in stats.items()
            if k != "null_deviance"
        }
    elif fit.family is not None and not fit.family.estimates_dispersion:
        stats.pop("dispersion", None)
    order = [
        *(name for name in names if name in stats),
        *(name for name in stats if name not in names),
    ]
    return [
        (names.get(name) or printable(name.replace("_", " ").capitalize()), number(stats[name], 6))
        for name in order
    ]


def coefficient_rows(fit: "Fit") -> list[list[str]]:
    """The header and the rows of the table, formatted. A very long one keeps its largest rows."""
    columns, ratio = coefficient_columns(fit), ratio_name(fit)
    headers = {"class": "Class", "term": "Term", "estimate": "Estimate", "se": "Std. error"}
    headers["statistic"] = "z" if math.isinf(fit.degrees_of_freedom) else "t"
    headers |= {"p_value": "p", "low": "2.5%", "high": "97.5%"}
    headers |= {ratio: ratio.replace("_", " ").capitalize()} if ratio else {}
    keys = [key for key in headers if key in columns]
    size = np.nan_to_num(np.abs(columns["estimate"]))
    shown = (
        np.sort(np.argsort(-size, kind="stable")[:50])
        if len(size) > MOST_ROWS
        else range(len(size))
    )
    rows = [[_cell(key, columns[key][i]) for key in keys] for i in shown]
    if len(size) > MOST_ROWS:
        rows.append([f"({len(size) - 50:,} smaller ones are in table())", *[""] * (len(keys) - 1)])
    return [[headers[key] for key in keys], *rows]


def _cell(key: str, value: Any) -> str:
    if key in ("class", "term"):
        return printable(str(value))
    if math.isnan(value):
        return "aliased" if key == "estimate" else ""
    if key == "p_value":
        return "<0.0001" if value < 1e-4 else f"{value:.4f}"
    return (
        f"{value:.2f}"
        if key == "statistic" and abs(value) < 1e6
        else number(value, 5 if key == "estimate" else 4)
    )


def number(value: float, digits: int = 4) -> str:
    """Significant digits, in scientific notation only for extreme sizes."""
    if math.isinf(value):
        return "+inf" if value > 0 else "-inf"
    return (
        f"{value:,.0f}" if 10 ** (digits - 1) <= abs(value) < 1e10 else f"{value + 0.0:.{digits}g}"
    )


def aligned(rows: Sequence[Sequence[str]], left: int = 1) -> str:
    """Rows of cells as lines. The first `left` columns are flush left, and the rest flush right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(
        "  ".join(
            cell.ljust(width) if k < left else cell.rjust(width)
            for k, (cell, width) in enumerate(zip(row, widths, strict=True))
        ).rstrip()
        for row in rows
    )


def frame_text(frame: "pl.DataFrame") -> str:
    """A whole data frame as aligned text."""

    def cell(value: Any) -> str:
        return (
            number(value, 6)
            if isinstance(value, float)
            else printable(str(value)) * (value is not None)
        )

    rows = [frame.columns, *frame.iter_rows()]
    return aligned([[cell(value) for value in row] for row in rows], left=0)


def _in_columns(pairs: Sequence[tuple[str, str]]) -> str:
    height = -(-len(pairs) // 3)
    columns = [
        aligned(pairs[k : k + height]).splitlines() for k in range(0, len(pairs), height or 1)
    ]
    return "\n".join("      ".join(line).rstrip() for line in zip_longest(*columns, fillvalue=""))


def _wrapped(text: str) -> str:
    return textwrap.fill(printable(text), _WIDTH, break_on_hyphens=False, break_long_words=False)
