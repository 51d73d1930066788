"""Names, order and values of columns against formulaic."""

import json
import random

import formulaic
import numpy as np
import pandas as pd
import pytest

from lineal.formula import Encoding

FORMULAS = """
1; x + z; x - 1; 0 + a + b; -1 + a; 0 + x + 1; a*b; a*b - 1; a:b; a:b - 1; b:a + a; a:b:c; a*b*c
a:b + a:c; x:a; x:a + b - 1; x:a + x:b; a*x*z; a:x:b + x; a/b; (a + b)/c; x/(a + b); a*b - a:b
(x + z + a)**2; (x + z + a + b)^3; (x + z)*(a + b); x:x + z:x + x:z; x - x + z + x; .; . - a - x
C(i) + C(f) + C(t) + t; t:a; C(i // 3); C(x > .5); C(a, Treatment("q"))*b; C(i, Treatment(10))
C(a, contr.treatment(base="r")):b; C(a, Treatment(reference='r')); C(a, levels=["r", "p", "q"])
C(a, contr.treatment); poly(x, 3); poly(x, degree=2):a; poly(x, 3, raw=True) + poly(z)
bs(x); bs(x, df=7); bs(x, 5)*a; bs(x, df=4):poly(z, 2); bs(x, df=3, degree=0); bs(x, 4, degree=1)
bs(x, knots=[.3, .5], degree=2); bs(x, df=5, lower_bound=-1, upper_bound=2); a:bs(log(x), df=4):b
bs(x, df=5, include_intercept=True); bs(x, df=5, include_intercept=True) - 1; poly(scale(x), 2)
scale(x) + center(z); scale(x, center=False) + scale(z, scale=False); scale(x, ddof=0)
scale(x, center=1, scale=2); I(center(x)**2); scale(log(x)):a; {x+1} + I((x*z)) + I(1e3*x+.50)
I(x>0.5) + I(a=="p") + I(a != b); I((x > .3) & (z < .6)); I((x > .3) | (z < .6)):a; I(-x**-2)
np.log( x+1 ) + log10(x) + log2(z) + exp(z); np.sqrt(x) + np.abs(x-z) + np.maximum(x, .5)
np.tanh(x) + np.floor(9*x) + np.log1p(x) + np.expm1(z); `my x` + log(`my x`):a; I(x - (z - 1)/2)
np.where(x > .5, x, z); I((-x)**2 + 2**z**2)
"""


def random_formulas():
    rng = random.Random(0)
    for _ in range(40):
        factors = ["a", "b", "c", "C(i)", "x", "poly(z, 2)"]
        terms = [":".join(rng.sample(factors, rng.randint(1, 4))) for _ in range(rng.randint(1, 4))]
        yield " + ".join(terms) + rng.choice(["", " - 1"])


@pytest.mark.parametrize(
    "right", [*FORMULAS.strip().replace("\n", ";").split(";"), *random_formulas()]
)
def test_design_is_formulaics(right, table, data):
    expected = formulaic.model_matrix(f"y ~ {right}", pd.DataFrame(data)).rhs
    rows = table(data)
    for cuts in [(), (0, 1, 3, 3, 70)]:
        encoding = rows.learn(f"y ~ {right}", cuts)
        assert encoding.terms == list(expected.columns)
        np.testing.assert_allclose(rows.dense(encoding), expected.to_numpy(float), atol=1e-12)
    loaded = Encoding.from_json(json.loads(json.dumps(encoding.to_json(), allow_nan=False)))
    assert loaded.terms == encoding.terms
    assert loaded.variables == encoding.variables
    assert np.array_equal(rows.dense(loaded), rows.dense(encoding))
