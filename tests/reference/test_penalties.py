"""The lasso and the elastic net against glmnet."""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import lineal
from support import shared_cases

CASES = [case for case in shared_cases("r") if (case.id or "lasso").startswith(("lasso", "elast"))]


@pytest.mark.parametrize("folder", CASES)
def test_agrees_with_glmnet(folder):
    expected = json.loads((folder / "expected.json").read_text())
    model = "logistic" if expected["family"] == "binomial" else "linear"
    fit = lineal.fit(expected["formula"], folder / "data.csv", model, **expected["options"])
    assert fit.terms == expected["terms"]
    assert_allclose(fit.coef, expected["coef"], rtol=1e-7)
    assert_array_equal(fit.coef == 0, np.equal(expected["coef"], 0))
    assert fit.stats["objective"] == pytest.approx(expected["extra"]["objective_value"], rel=1e-12)
    assert fit.stats["nonzero"] == expected["extra"]["nonzero"]
    for name, want in expected["stats"].items():
        assert fit.stats[name] == pytest.approx(want, rel=1e-8)
    assert np.isnan(fit.se).all()
