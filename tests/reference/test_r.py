"""Linear, logistic, softmax and generalised linear models against R."""

import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import lineal
from support import shared_cases

pytestmark = pytest.mark.filterwarnings("ignore::lineal.MissingDataWarning")
CASES = [
    case
    for case in shared_cases("r")
    if not (case.id or "").startswith(("lda", "nls", "lasso", "elasticnet"))
]


class Case:
    def __init__(self, folder):
        self.expected = json.loads((folder / "expected.json").read_text())
        self.data = pd.read_csv(folder / "data.csv")
        self.extra = self.expected["extra"] or {}
        self.fit = self.refit()

    def refit(self, **changes):
        expected, given = self.expected, self.expected["options"] or {}
        options = {name: expected[name] for name in ("weights", "offset")}
        options |= {name: given.get(name) for name in ("cov", "cluster", "firth")}
        if expected["model"] == "glm":
            options |= {"family": expected["family"], "link": expected["link"]}
        model = "logistic" if expected["model"] == "softmax" else expected["model"]
        return lineal.fit(expected["formula"], self.data, model, **options | changes)

    def influence(self, column):
        return self.fit.influence(self.data)[column]

    def interval(self, *columns):
        return self.fit.interval(self.extra["new_data"]).select(columns).to_numpy().squeeze()

    def se(self, cov):
        return self.refit(cov=cov, cluster=None).se


def check_effects(case, want):
    table = case.fit.marginal_effects(case.data)
    assert table["term"].to_list() == want["names"]
    estimates, errors = (values for key, values in want.items() if key != "names")
    assert_allclose(table["estimate"], estimates, rtol=1e-8)
    assert_allclose(table["se"], errors, rtol=1e-7)


def check_drop1(case, want):
    table = case.fit.drop1(case.data)
    assert table["term"].to_list() == want["terms"]
    for key in want.keys() - {"terms"}:
        column = {"lrt": "statistic", "p_values": "p_value", "p": "p_value"}.get(key, key)
        assert_allclose(table[column], want[key], rtol=1e-8)


def check_infinite(case, want):
    with pytest.warns(lineal.SeparationWarning):
        plain = case.refit(firth=False)
    assert [
        term for term, coef in zip(plain.terms, plain.coef, strict=True) if np.isinf(coef)
    ] == want


def cluster_hc0(case):
    rows, rank = case.fit.stats["nobs"], len(case.fit.terms)
    return case.fit.se * np.sqrt((rows - rank) / (rows - 1))


VALUES = {
    "rows_dropped": lambda c: c.fit.stats["rows_dropped"],
    "p_values": lambda c: c.fit.table()["p_value"],
    "odds_ratios": lambda c: c.fit.table()["odds_ratio"],
    "conf_int": lambda c: c.fit.conf_int(),
    "wald_conf_int": lambda c: c.fit.conf_int(),
    "profile_conf_int": lambda c: c.fit.conf_int(method="profile", data=c.data),
    "f_statistic": lambda c: c.fit.stats["f_statistic"],
    "n_clusters": lambda c: c.fit.stats["clusters"],
    "se_cluster_HC0": cluster_hc0,
    **{
        f"se_{cov}": lambda c, cov=cov: c.se(cov)
        for cov in ("classical", "HC0", "HC1", "HC2", "HC3")
    },
    "penalized_loglik": lambda c: c.fit.stats["loglik"] + c.fit.stats["firth_penalty"],
    "theta": lambda c: c.fit.stats["theta"],
    "theta_se": lambda c: c.fit.stats["theta_se"],
    "leverage": lambda c: c.influence("leverage"),
    "cooks_distance": lambda c: c.influence("cooks_distance"),
    "standardized_residuals": lambda c: c.influence("standardized_residual"),
    "studentized_residuals": lambda c: c.influence("studentized_residual"),
    "deviance_residuals": lambda c: c.influence("deviance_residual"),
    "pearson_residuals": lambda c: c.influence("pearson_residual"),
    "exp_fitted_head": lambda c: c.fit.predict(c.data, scale="original")[:5],
    "smearing_factor": lambda c: c.fit.stats["smearing"],
    "predicted": lambda c: c.interval("prediction"),
    "se_mean": lambda c: c.interval("se_mean"),
    "mean_interval": lambda c: c.interval("mean_low", "mean_high"),
    "prediction_interval": lambda c: c.interval("prediction_low", "prediction_high"),
}
CHECKS = {
    "marginal_effects": check_effects,
    "drop1": check_drop1,
    "infinite_without_firth": check_infinite,
    "classes": lambda c, want: np.testing.assert_equal(c.fit.classes, want),
    "coef_rows": lambda c, want: np.testing.assert_equal(c.fit.classes[1:], want),
}
INPUTS = {"level", "new_data", "profile_conf_int_interpolated"}


@pytest.mark.parametrize("folder", CASES)
def test_agrees_with_r(folder):
    case = Case(folder)
    fit, expected = case.fit, case.expected
    rtol = 1e-5 if expected["model"] == "softmax" else 1e-8
    assert fit.terms == expected["terms"]
    assert_allclose(fit.coef, expected["coef"], rtol=rtol)
    assert_allclose(fit.se, expected["se"], rtol=rtol)
    for name, want in expected["stats"].items():
        assert_allclose(fit.stats[name], np.nan if want is None else want, rtol=rtol, err_msg=name)
    complete = case.data.dropna()
    if fit.model == "logistic":
        fitted = fit.predict_proba(complete)[:5, 1 if len(fit.classes) == 2 else slice(None)]
    else:
        fitted = fit.predict(complete)[:5]
    assert_allclose(fitted, expected["fitted_head"], rtol=rtol)
    for name in case.extra.keys() - INPUTS:
        if name in CHECKS:
            CHECKS[name](case, case.extra[name])
        else:
            # R takes theta's error from the step before its last.
            close = 1e-5 if name == "theta_se" else 1e-7
            assert_allclose(VALUES[name](case), case.extra[name], rtol=close, err_msg=name)
