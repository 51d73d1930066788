import numpy as np
import pytest

import lineal


@pytest.mark.parametrize(
    ("formula", "options", "phrases"),
    [
        (
            "y ~ x",
            {"cov": "HC3"},
            ["Linear regression: y ~ x", "150 rows.", "robust (HC3)", "R-squared"],
        ),
        ("y ~ x", {"solver": "gd"}, ["Gradient descent gives no standard errors"]),
        ("pet ~ x", {"cluster": "g"}, ["The event is 'dog'", "3 groups of 'g'", "Odds ratio"]),
        ("colour ~ x", {}, ["Softmax", "The reference is 'blue'"]),
        ("claims ~ x", {"family": "poisson"}, ["poisson with log link", "Rate ratio"]),
        ("pet ~ x", {"alpha": 0.1, "l1_ratio": 1}, ["Lasso penalty on standardised columns"]),
        ("copy ~ flag", {"model": "perceptron"}, ["Separated the classes in"]),
        ("pet ~ x", {"model": "svm"}, ["Support vectors", "Margin"]),
    ],
)
def test_the_summary_says_what_was_fitted(rows, formula, options, phrases):
    data = rows | {"copy": rows["flag"]}
    summary = lineal.fit(formula, data, **options).summary()
    assert [phrase for phrase in phrases if phrase not in summary] == []


def test_a_ratio_near_one_keeps_its_digits(rows):
    fit = lineal.fit("pet ~ cents", rows | {"cents": rows["x"] * 1e5})
    line = next(line for line in fit.summary().splitlines() if line.startswith("cents"))
    assert np.log(float(line.split()[-1])) == pytest.approx(fit.coef[1], rel=0.05)


def test_notebooks_and_terminals_get_users_text_as_text(rows):
    data = {"<i>x": rows["x"], "pet": np.char.add("<script>\x1b[2J", rows["pet"])}
    fit = lineal.fit("pet ~ .", data)
    for shown in (fit, fit.summary(), fit.evaluate(data)):
        assert "<table>" in shown._repr_html_()
        assert "&lt;script&gt;" in shown._repr_html_()
        assert not any(text in shown._repr_html_() for text in ("<script", "<i>", "\x1b"))
        assert "\x1b" not in repr(shown)
