"""Nonlinear least squares against NIST and R, and Fisher's discriminant against R."""

import json

import pytest
from numpy.testing import assert_allclose

import lineal
from support import SHARED, needs_shared, shared_cases


def read(folder):
    return json.loads((folder / "expected.json").read_text()), folder / "data.csv"


@pytest.mark.parametrize("start", ["start1", "start2"])
@pytest.mark.parametrize("folder", shared_cases("nist/nonlinear"))
def test_nist(folder, start):
    expected, data = read(folder)
    start = dict(zip(expected["parameters"], expected[start], strict=True))
    fit = lineal.fit(expected["formula"], data, "nonlinear", start=start)
    assert fit.status == "converged"
    assert_allclose(fit.coef, expected["coef"], rtol=1e-9)
    # The residuals of Lanczos1 are near the rounding of its response.
    loose = folder.name == "Lanczos1"
    assert_allclose(fit.se, expected["se"], rtol=1e-2 if loose else 1e-7)
    assert_allclose(fit.stats["deviance"], expected["rss"], rtol=1e-2 if loose else 1e-9)


@needs_shared
def test_nls():
    expected, data = read(SHARED / "cases/r/nls_michaelis_menten")
    fit = lineal.fit(expected["formula"], data, "nonlinear", **expected["options"])
    assert fit.terms == expected["terms"]
    assert_allclose([fit.coef, fit.se], [expected["coef"], expected["se"]], rtol=1e-7)
    assert_allclose(fit.predict(data)[:5], expected["fitted_head"], rtol=1e-7)
    assert {name: fit.stats[name] for name in expected["stats"]} == pytest.approx(expected["stats"])


@needs_shared
def test_lda():
    expected, data = read(SHARED / "cases/r/lda")
    fit, extra = lineal.fit(expected["formula"], data, "fisher"), expected["extra"]
    assert fit.classes == extra["classes"]
    assert_allclose(fit.details["axes"], expected["coef"], rtol=1e-10)
    for name in ("priors", "means", "pooled_covariance", "explained_ratio"):
        assert_allclose(fit.details[name], extra[name], rtol=1e-10)
    assert_allclose(fit.predict_proba(data), extra["posterior"], rtol=1e-9)
    assert fit.predict(data).tolist() == extra["predicted"]
