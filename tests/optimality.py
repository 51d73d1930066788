"""Seeded problems, and the optimality conditions written out apart from lineal."""

import numpy as np
from scipy import sparse
from scipy.special import expit, softmax
from scipy.stats import norm

# Each model's options, and the slope of its loss in the score.
MODELS = {
    "linear": ({"model": "linear"}, lambda y, e: e - y),
    "logistic": ({"model": "logistic"}, lambda y, e: expit(e) - y),
    "softmax": ({"model": "logistic"}, lambda y, e: softmax(e, axis=0) - (y == np.c_[: len(e)])),
    "probit": (
        {"model": "glm", "family": "binomial", "link": "probit"},
        lambda y, e: (1 - 2 * y) * np.exp(norm.logpdf(e) - norm.logcdf((2 * y - 1) * e)),
    ),
    "poisson": ({"model": "glm", "family": "poisson"}, lambda y, e: np.exp(e) - y),
    "negative_binomial": (
        {"model": "glm", "family": "negative_binomial", "theta": 2.0},
        lambda y, e: 2 * (np.exp(e) - y) / (np.exp(e) + 2),
    ),
    "gamma": ({"model": "glm", "family": "gamma"}, lambda y, e: 1 - y * np.exp(-e)),
    "gamma_inverse": (
        {"model": "glm", "family": "gamma", "link": "inverse"},
        lambda y, e: y - 1 / e,
    ),
    "inverse_gaussian": (
        {"model": "glm", "family": "inverse_gaussian"},
        lambda y, e: (np.exp(e) - y) * np.exp(-2 * e),
    ),
    "tweedie": (
        {"model": "glm", "family": "tweedie", "power": 1.5},
        lambda y, e: np.exp(e / 2) - y * np.exp(-e / 2),
    ),
}


def sample(name, rows, columns, density=1.0, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, columns)) + rng.normal(size=(rows, 1))
    X *= rng.random(X.shape) < density
    score = X[:, :5] @ rng.normal(size=min(columns, 5))
    score /= score.std()
    if name == "linear":
        y = 3 + score + rng.normal(size=rows)
    elif name == "softmax":
        y = np.argmax(np.outer(score, [-1, 0, 1]) + rng.gumbel(size=(rows, 3)), axis=1)
    elif name in ("logistic", "probit"):
        y = (rng.random(rows) < expit(score)).astype(int)
    elif name in ("poisson", "negative_binomial", "tweedie"):
        y = rng.poisson(np.exp(score / 2) * rng.gamma(2, 0.5, rows)).astype(float)
    else:
        y = rng.gamma(8, np.exp(score / 4) / 8)
    return (X if density == 1 else sparse.csr_array(X)), y


def violation(name, X, y, coef, intercept, alpha, l1_ratio, **given):
    """The worst breach of the conditions, in units of a standardised column's gradient."""
    X, coef = X.toarray() if sparse.issparse(X) else np.asarray(X, float), np.atleast_2d(coef)
    weight = given.get("sample_weight", np.ones(len(y)))
    weight, mean = weight / weight.sum(), weight @ X / weight.sum()
    deviation = np.sqrt(weight @ (X - mean) ** 2)
    deviation[np.ptp(X, axis=0) == 0] = 1
    eta = coef @ X.T + np.reshape(intercept, (-1, 1)) + given.get("offset", 0)
    slope = weight * MODELS[name][1](y, eta)
    centred = given.get("fit_intercept", True)
    unit = deviation if given.get("standardize") else 1
    strength = alpha * given.get("penalty_factor", np.ones(X.shape[1]))
    gradient = slope @ (X - centred * mean) + strength * (1 - l1_ratio) * unit**2 * coef
    l1 = strength * l1_ratio * unit
    excess = np.where(coef == 0, np.abs(gradient) - l1, np.abs(gradient + l1 * np.sign(coef)))
    return max((excess / deviation).max(), centred * np.abs(slope.sum(axis=1)).max())
