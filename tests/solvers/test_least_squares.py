from fractions import Fraction

import numpy as np
import pytest
from numpy.testing import assert_allclose

import lineal


def exact_solution(X, y):
    """The normal equation in rational arithmetic."""
    rows = np.vectorize(Fraction, otypes=[object])(np.column_stack([X, y]).astype(float))
    system = rows[:, :-1].T @ rows
    for k in range(len(system)):
        system[k] /= system[k, k]
        others = np.arange(len(system)) != k
        system[others] -= np.outer(system[others, k], system[k])
    return system[:, -1].astype(float)


def test_worked_examples():
    fit = lineal.fit("y ~ x", {"x": [1, 2, 3, 4], "y": [2, 3, 5, 6]})
    assert fit.coef.tolist() == [0.5, 1.4]
    assert fit.stats["deviance"] == pytest.approx(0.2, rel=1e-14)
    assert lineal.fit("y ~ x", {"x": [0, 1, 2], "y": [1, 3, 4]}).coef.tolist() == [7 / 6, 1.5]


@pytest.mark.parametrize("rows", [60, 900])
@pytest.mark.parametrize("degree", [2, 3, 4])
def test_raw_powers_of_years_are_solved_to_the_last_digits(degree, rows):
    rng = np.random.default_rng(degree)
    year = rng.integers(1980, 2025, rows).astype(float)
    X, y = year[:, None] ** np.arange(degree + 1), np.sin(year / 9) + rng.normal(size=rows)
    model = lineal.LinearRegression().fit(X[:, 1:], y)
    assert_allclose(model.fit_.coef, exact_solution(X, y), rtol=1e-12)


@pytest.mark.parametrize("family", ["gaussian", "binomial", "poisson"])
@pytest.mark.parametrize("rows", [200, 60_000])
def test_an_ill_conditioned_basis_gives_the_fit_of_a_good_one(family, rows):
    rng = np.random.default_rng(0)
    table = {"year": rng.integers(1990, 2025, rows), "y": rng.integers(0, 2, rows)}
    raw = lineal.fit("y ~ year + year^2 + year^3", table, family=family, cov="HC3")
    good = lineal.fit("y ~ poly(year, 3)", table, family=family, cov="HC3")
    assert raw.coef[-1] / raw.se[-1] == pytest.approx(good.coef[-1] / good.se[-1], rel=1e-5)
    columns = ["prediction", "se_mean"]
    assert_allclose(raw.interval(table)[columns], good.interval(table)[columns], rtol=1e-5)


def test_a_close_fit_keeps_the_digits_of_its_residuals():
    rng = np.random.default_rng(0)
    X, noise = rng.normal(size=(50_000, 5)), rng.normal(0, 1e-7, 50_000)
    close = lineal.LinearRegression().fit(X, X @ np.arange(5) + noise).fit_
    alone = lineal.LinearRegression().fit(X, noise).fit_
    assert close.stats["deviance"] == pytest.approx(alone.stats["deviance"], rel=1e-6)


def aliased_tables(rows):
    rng = np.random.default_rng(rows)
    celsius, (a, b) = np.round(rng.normal(15, 8, rows), 1), np.round(rng.gamma(4, 90, (2, rows)), 2)
    kind = np.arange(rows) % 5
    single = celsius.astype(np.float32)
    return {
        "units": ({"c": celsius, "f": celsius * 1.8 + 32}, "c + f", "f = 32 + 1.8*c"),
        "single": (
            {"c": single, "f": single * np.float32(1.8) + np.float32(32)},
            "c + f",
            "f = 32 + 1.8*c",
        ),
        "total": ({"a": a, "b": b, "sum": np.round(a + b, 2)}, "a + sum + b", "b = - a + sum"),
        "constant": ({"a": a, "fee": np.full(rows, 0.1)}, "fee + a", "fee = 0.1"),
        "times": ({"s": 1.7e9 + a, "ms": 1.7e12 + 1000 * a}, "s + ms", "ms = 1000*s"),
        "empty cell": ({"g": kind % 2, "h": kind // 2}, "C(g) * C(h)", "is zero in every row"),
    }


@pytest.mark.parametrize("model", ["linear", "logistic"])
@pytest.mark.parametrize("rows", [100, 60_000])
@pytest.mark.parametrize("kind", aliased_tables(10))
def test_an_aliased_column_is_dropped_and_explained(kind, rows, model):
    table, right, explanation = aliased_tables(rows)[kind]
    table["y"] = np.random.default_rng(0).integers(0, 2, rows)
    with pytest.warns(lineal.AliasWarning) as caught:
        fit = lineal.fit(f"y ~ {right}", table, model)
    assert explanation in str(caught[0].message)
    assert len(fit.aliased) == 1
    assert np.isnan(fit.coef).sum() == np.isnan(fit.se).sum() == 1
    assert fit.stats["df_resid"] == rows - len(fit.terms) + 1
    if kind != "empty cell":
        without = lineal.fit(f"y ~ {right} - {fit.aliased[0]}", table, model)
        assert_allclose(fit.coef[~np.isnan(fit.coef)], without.coef, rtol=1e-6)


@pytest.mark.parametrize("rows", [100, 60_000])
def test_columns_that_agree_to_ten_digits_are_both_kept(rows):
    rng = np.random.default_rng(0)
    a, gap = rng.normal(size=(2, rows))
    model = lineal.LinearRegression().fit(np.column_stack([a, a + 1e-10 * gap]), gap)
    assert_allclose(model.coef_, [-1e10, 1e10], rtol=1e-4)


def test_more_columns_than_rows():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(30, 20_000)), rng.normal(size=30)
    with pytest.warns(lineal.AliasWarning, match="30 rows cannot determine"):
        model = lineal.LinearRegression().fit(X, y)
    assert not model.coef_[29:].any()
    assert_allclose(model.predict(X), y, atol=1e-10)
