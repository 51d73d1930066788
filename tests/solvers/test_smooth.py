"""A sample is a way to go faster, and never a reason to be wrong."""

import tracemalloc

import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.linear_model import LogisticRegression

import lineal

ROWS, COLUMNS = 60_000, 40


def awkward(kind, seed):
    rng = np.random.default_rng(seed)
    X, base = rng.normal(size=(ROWS, COLUMNS)), -0.3
    coef, few = rng.normal(0, 0.25, COLUMNS), rng.choice(ROWS, 24, replace=False)
    if kind == "periodic":
        X[:, :8] *= np.arange(ROWS)[:, None] % np.array([2, 4, 5, 8, 10, 16, 20, 64]) == 0
    elif kind == "rare columns":
        X[:, :5] = rng.random((ROWS, 5)) < [4e-4, 6e-4, 1e-3, 2e-3, 5e-3]
    elif kind == "rare events":
        base = -7.0
    elif kind == "heavy tails":
        X = rng.standard_t(1.5, X.shape)
    elif kind == "collinear in a sample":
        X[:, 1] = X[:, 0]
        X[few, 1] += rng.normal(size=len(few))
    elif kind == "drifting scale":
        X *= np.geomspace(0.01, 5, ROWS)[:, None]
    eta = base + X @ coef
    y = rng.logistic(size=ROWS) < eta
    order = {"sorted by y": np.argsort(y), "sorted by score": np.argsort(eta)}.get(
        kind, slice(None)
    )
    return X[order], y[order]


KINDS = ["plain", "sorted by y", "sorted by score", "periodic", "rare columns", "rare events"]
KINDS += ["heavy tails", "collinear in a sample", "drifting scale"]


def errors_from_full_newton(kind, X, y, **options):
    exact = kind(solver="newton", inference=True, **options).fit(X, y).fit_
    quick = kind(**options).fit(X, y).fit_
    assert quick.status == exact.status == "converged"
    assert quick.stats["deviance"] == pytest.approx(exact.stats["deviance"], rel=1e-9)
    return np.abs((quick.coef - exact.coef) / exact.se).max()


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("kind", KINDS)
def test_logistic_ends_within_a_thousandth_of_a_standard_error(kind, seed):
    assert errors_from_full_newton(lineal.LogisticRegression, *awkward(kind, seed)) < 1e-3


@pytest.mark.parametrize("kind", ["plain", "rare events", "heavy tails", "sorted by score"])
def test_softmax_ends_within_a_thousandth_of_a_standard_error(kind):
    X, y = awkward(kind, 0)
    classes = np.where(
        y,
        3,
        (X[:, 7] + np.random.default_rng(0).logistic(size=ROWS) > 0)
        + (X[:, 9] > 0) * (np.arange(ROWS) % 2),
    )
    classes[::97] = np.arange(len(classes[::97])) % 3
    assert errors_from_full_newton(lineal.LogisticRegression, X, classes) < 1e-3


@pytest.mark.parametrize("family", ["poisson", "gamma"])
def test_a_far_row_that_the_sample_misses(family):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(ROWS, COLUMNS))
    y = rng.poisson(np.exp(X[:, 0] / 2)) + (family == "gamma") * 0.1
    X[12_345, 0] = 3000.0
    assert errors_from_full_newton(lineal.GLM, X, y, family=family) < 1e-3


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("alpha", [1e-6, 1e-3])
def test_ridge_without_a_hessian_reaches_the_optimum(classes, alpha):
    rng = np.random.default_rng(0)
    X = sp.random(3000, 12_000, 0.002, "csr", rng=rng)
    y = (X @ rng.normal(size=(12_000, classes)) + rng.gumbel(size=(3000, classes))).argmax(axis=1)
    ours = lineal.LogisticRegression(alpha=alpha).fit(X, y)
    peer = LogisticRegression(C=1 / (alpha * 3000), solver="newton-cg", tol=1e-12).fit(X, y)
    # No standard error is less than one over the root of its column's curvature.
    p = peer.predict_proba(X)[:, -len(peer.coef_) :]
    curvature = alpha * 3000 + (p * (1 - p)).T @ X.power(2)
    assert (np.abs(ours.coef_ - peer.coef_) * np.sqrt(curvature)).max() < 1e-3


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("estimator", [lineal.LinearRegression, lineal.LogisticRegression])
def test_a_fit_adds_at_most_a_quarter_of_the_array(estimator, dtype, order):
    rng = np.random.default_rng(0)
    X = np.asarray(rng.standard_normal((120_000, 60), dtype), order=order)
    y = (rng.logistic(size=len(X)) < X[:, 0]).astype(float)
    estimator().fit(X, y)
    tracemalloc.start()
    estimator().fit(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.nbytes / 4


def test_the_trace_of_irls_shows_every_step():
    X, y = (part[:500] for part in awkward("plain", 0))
    fit = lineal.LogisticRegression(solver="newton", trace=True, start=np.zeros(41)).fit(X, y).fit_
    design = np.column_stack([np.ones(500), X])
    first_step = np.linalg.solve(design.T @ design / 4, design.T @ (y - 0.5))
    np.testing.assert_allclose(fit.trace.coef[0], first_step)
    np.testing.assert_array_equal(fit.trace.coef[-1], fit.coef)
    assert (np.diff(fit.trace.table()["loss"]) <= 0).all()


@pytest.mark.parametrize("kind", [lineal.LinearRegression, lineal.LogisticRegression])
def test_rows_of_weight_zero_count_for_nothing_and_cause_no_copy(kind):
    X, y = awkward("plain", 0)
    weight = (np.arange(ROWS) % 3 == 0) * 2.0
    X[weight == 0] = 9.99e15
    alone = kind(inference=True).fit(X[::3], y[::3], weight[::3]).fit_
    tracemalloc.start()
    among = kind(inference=True).fit(X, y, weight).fit_
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.nbytes / 4
    np.testing.assert_allclose([among.coef, among.se], [alone.coef, alone.se], rtol=1e-6)
    assert dict(among.stats) == pytest.approx(dict(alone.stats))


@pytest.mark.parametrize("family", ["gaussian", "binomial", "poisson", "gamma", "tweedie"])
@pytest.mark.parametrize("options", [{}, {"inference": False}, {"solver": "newton"}, {"alpha": 1}])
def test_a_start_that_is_already_the_optimum(family, options):
    y = np.array([1, 0, 0, 1] * 2) + (family == "gamma")
    power = 1.5 if family == "tweedie" else None
    fit = lineal.fit("y ~ x", {"y": y, "x": np.arange(8)}, family=family, power=power, **options)
    assert fit.status == "converged"
    np.testing.assert_allclose(fit.predict({"x": [0, 7]}), y.mean())


def test_ridge_on_a_rough_metric_with_few_correlated_columns():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(4000, 150)) + 10 * rng.normal(size=(4000, 1))
    y = rng.gamma(4, np.exp(X[:, 0] / 20))
    rough = lineal.GLM("gamma", alpha=1e-6).fit(sp.csr_matrix(X), y).fit_
    exact = lineal.GLM("gamma", alpha=1e-6, solver="newton").fit(X, y).fit_
    se = lineal.GLM("gamma", inference=True).fit(X, y).fit_.se
    assert np.abs((rough.coef - exact.coef) / se).max() < 1e-3


@pytest.mark.parametrize("family", ["softmax", "binomial", "gamma"])
@pytest.mark.parametrize("seed", range(6))
def test_light_rare_levels_are_not_thrown_where_the_loss_is_flat(family, seed):
    rng = np.random.default_rng(seed)
    x, level = rng.normal(size=400), np.minimum(np.arange(400) // 3, 4)
    weight = np.where(level < 4, rng.lognormal(0, 2, 400), 1000.0)
    y = np.digitize(3 * x - 3 + rng.logistic(size=400), [0, 1.5])
    y[:12] = np.arange(12) % 3
    y = {"softmax": y, "binomial": y > 0, "gamma": np.exp(3 * x) * (1e-3 + 500 * y)}[family]
    options = {"model": "logistic"} if family == "softmax" else {"family": family}
    table = {"y": y, "x": x, "level": level, "w": weight}
    fit = lineal.fit("y ~ x + C(level, ref=4)", table, weights="w", **options)
    assert fit.status == "converged"
    assert np.abs(fit.coef).max() < 30
