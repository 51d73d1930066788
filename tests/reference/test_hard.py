"""Inputs that linear-model software tends to get wrong, against 100-digit arithmetic."""

import json
import warnings

import numpy as np
import pandas as pd
import pytest

import lineal
from support import shared_cases


def close(got, want, rtol):
    want = np.array(want, float)
    np.testing.assert_array_equal(np.isnan(got), np.isnan(want))
    allowed = rtol * np.where(want == 0, 1, np.abs(want))
    assert not (np.abs(got - want) > allowed).any(), f"{got} is not {want}"


def fit_case(case, expected, **more):
    data = pd.read_csv(case / "data.csv")
    data = data.astype(expected["dtype"]) if "dtype" in expected else data
    options = {"weights": expected["weights"], "offset": expected["offset"], **more}
    if expected["model"] == "glm":
        options |= {"family": expected["family"], "link": expected["link"]}
    model = "logistic" if expected["model"] == "softmax" else expected["model"]
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        return lineal.fit(expected["formula"], data, model, **options), data, caught


@pytest.mark.parametrize("case", shared_cases("hard"))
def test_hard_case(case):
    expected = json.loads((case / "expected.json").read_text())
    outcome, rtol = expected["outcome"], expected["rtol"]
    if outcome == "error":
        with pytest.raises(lineal.LinealError, match=expected["must_name"][0]):
            fit_case(case, expected)
        return
    fit, data, caught = fit_case(case, expected)
    kinds = {"fit": [], "aliased": [lineal.AliasWarning], "separated": [lineal.SeparationWarning]}
    assert [warning.category for warning in caught] == kinds[outcome]
    assert all(name in str(caught[0].message) for name in expected["must_name"])
    assert fit.terms == expected["terms"]
    if outcome == "separated":
        assert fit.status == "separated"
        assert np.isinf(fit.coef).any()
        assert np.isnan(fit.se[np.isinf(fit.coef)]).all()
        if "firth_coef" in expected:
            close(fit_case(case, expected, firth=True)[0].coef, expected["firth_coef"], rtol)
        return
    assert fit.status == "converged"
    close(fit.coef, expected["coef"], rtol)
    close(fit.se, expected["se"] or np.full(len(fit.terms), np.nan), rtol)
    close(fit.stats["deviance"], expected["deviance"], rtol)
    if expected["model"] in ("logistic", "softmax"):
        fitted = fit.predict_proba(data)[:5]
        fitted = fitted[:, 1] if expected["model"] == "logistic" else fitted
    else:
        fitted = fit.predict(data)[:5]
    close(fitted, expected["fitted_head"], rtol)
