import warnings

import numpy as np
import polars as pl
import pytest

import lineal


@pytest.fixture(scope="session")
def rows():
    """Sorted by the response, with a level that comes last and a run of rows that all have gaps."""
    random, count = np.random.default_rng(0), 3000
    x, z = random.normal(size=(2, count))
    frame = pl.DataFrame(
        {
            "x": x,
            "z": z,
            "twice": 2 * x,
            "g": random.choice(["a", "b", "c"], count),
            "w": random.integers(0, 4, count).astype(float),
            "site": random.integers(0, 40, count),
            "real": 1 + x - z + random.normal(size=count),
            "size": random.gamma(3, np.exp(0.3 * x) / 3),
            "n": random.poisson(np.exp(0.4 * x) * random.gamma(2, 0.5, count)),
            "kind": np.array(["p", "q", "r"])[
                np.digitize(x + random.logistic(size=count), [-1, 1])
            ],
            "y": (x - z + random.logistic(size=count) > 0).astype(int),
        }
    ).sort("y")
    at = pl.int_range(count)
    return frame.with_columns(
        g=pl.when(at >= count - 30).then(pl.lit("late")).otherwise("g"),
        holes=pl.when(at.is_between(500, 1300)).then(None).otherwise(pl.col("z") ** 3),
    )


def fit_and_warnings(formula, data, **options):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        fit = lineal.fit(formula, data, **options)
    return fit, [str(w.message) for w in caught if issubclass(w.category, lineal.LinealWarning)]


@pytest.fixture(scope="session")
def assert_same_fit():
    def check(formula, whole, large, machine=None, **options):
        expected, expected_warnings = fit_and_warnings(formula, whole, **options)
        found, found_warnings = fit_and_warnings(formula, large, **options, **(machine or {}))
        assert (found.terms, found.status) == (expected.terms, expected.status)
        assert found_warnings == expected_warnings
        unit = np.where(np.isfinite(expected.se), expected.se, 0.02)
        np.testing.assert_allclose(found.coef / unit, expected.coef / unit, rtol=0, atol=1e-3)
        np.testing.assert_allclose(found.se, expected.se, rtol=1e-4)
        for name in expected.stats.keys() & {"nobs", "deviance", "aic", "rows_dropped", "alpha"}:
            assert found.stats[name] == pytest.approx(expected.stats[name], rel=1e-6)
        assert found.details.get("left_out") == expected.details.get("left_out")
        assert found.schema.types == expected.schema.types
        return expected, found

    return check


MODELS = {
    "least squares": ("real ~ bs(x, df=5) + poly(z, 2) + scale(size) + g + C(w)", {}),
    "logistic": ("y ~ x + z + holes", {}),
    "indicated": ("y ~ x + holes", {"missing": "indicate", "class_weight": "balanced"}),
    "softmax": ("kind ~ x + z", {"weights": "w"}),
    "frequencies": (
        "real ~ bs(x, df=5) + poly(holes, 2) + scale(size) + g",
        {"weights": "w", "weight_kind": "frequency", "missing": "indicate"},
    ),
    "gamma": ("size ~ x * g", {"model": "glm", "family": "gamma", "cov": "HC3"}),
    "counts": ("n ~ x", {"model": "glm", "family": "negative_binomial", "exposure": "size"}),
    "clustered": ("y ~ x + z", {"cluster": "site"}),
    "aliased": ("real ~ x + twice + z", {"cov": "HC1"}),
    "separated": ("y ~ x + g", {}),
    "firth": ("y ~ x + g", {"firth": True}),
    "ridge": ("y ~ x + z + g", {"alpha": 0.01}),
    "elastic net": ("real ~ x + z + size + g", {"alpha": 0.05, "l1_ratio": 0.5}),
    "logistic net": ("y ~ x + z + size", {"alpha": 0.02, "l1_ratio": 0.5}),
    "fisher": ("kind ~ x + z + g", {"model": "fisher"}),
    "perceptron": ("y ~ x + z", {"model": "perceptron", "epochs": 2}),
    "descent": (
        "real ~ x + z",
        {"solver": "gd", "batch_size": 7, "epochs": 2, "learning_rate": 0.01, "shuffle": False},
    ),
}


@pytest.fixture(params=MODELS.values(), ids=MODELS)
def model(request):
    return request.param
