"""Correct digits on the linear problems of NIST's Statistical Reference Datasets."""

import json

import numpy as np

import lineal
from support import SHARED, needs_shared


def digits(got, certified):
    error = np.abs(got - np.array(certified)) / np.abs(certified)
    return float(-np.log10(max(error.max(), 1e-15)))


@needs_shared
def test_digits_near_the_ceiling_of_float64():
    found = {}
    for case in sorted((SHARED / "cases/nist/linear").iterdir()):
        expected = json.loads((case / "expected.json").read_text())
        fit = lineal.fit(expected["formula"], case / "data.csv", "linear")
        found[case.name] = digits(fit.coef, expected["coef"])
        np.testing.assert_allclose(fit.se, expected["se"], rtol=1e-6, atol=1e-9)
        np.testing.assert_allclose(fit.stats["r2"], expected["r2"], rtol=1e-8)
    assert len(found) == 11
    assert min(found.values()) >= 7, found
    assert sum(found.values()) >= 150, found
    print(found, sum(found.values()))
