"""What every contender is judged by, in plain float64 NumPy."""

from typing import Any

import numpy as np


def losses(model: str, y: np.ndarray, eta: np.ndarray) -> np.ndarray:
    """Each row's loss. Classes are 0, 1, ... and `eta` has one column, or one for each class."""
    if eta.shape[1] > 1:
        return np.logaddexp.reduce(eta, axis=1) - eta[np.arange(len(y)), y.astype(int)]
    if model == "linear":
        return (y - eta[:, 0]) ** 2 / 2
    margin = (2 * y - 1) * eta[:, 0]
    return np.maximum(0, 1 - margin) if model == "svm" else np.logaddexp(0, -margin)


def penalised(
    model: str,
    X: Any,
    y: np.ndarray,
    answer: tuple[Any, Any],
    alpha: float = 0.0,
    l1_ratio: float = 0.0,
    weight: np.ndarray | None = None,
) -> float:
    """Mean loss + alpha (l1_ratio ‖coef‖₁ + (1 − l1_ratio) ‖coef‖² / 2)."""
    coef = np.atleast_2d(np.asarray(answer[0], dtype=float))
    loss = losses(model, y, X @ coef.T + np.ravel(answer[1]))
    penalty = l1_ratio * np.abs(coef).sum() + (1 - l1_ratio) * (coef**2).sum() / 2
    return float(np.average(loss, weights=weight) + alpha * penalty)


def lasso_path(
    model: str, X: np.ndarray, y: np.ndarray, answer: tuple[Any, Any], alphas: np.ndarray
) -> np.ndarray:
    coef, intercept = answer
    if len(coef) != len(alphas):
        raise ValueError(f"the path ends after {len(coef)} of {len(alphas)} alphas")
    eta = coef @ X.T + np.reshape(intercept, (-1, 1))
    loss = np.array([losses(model, y, scores[:, None]).mean() for scores in eta])
    return loss + alphas * np.abs(coef).sum(axis=1)


def deviance(family: str, y: np.ndarray, mu: np.ndarray) -> float:
    """The mean deviance. The Tweedie power is 1.5."""

    def y_log_ratio(y: np.ndarray, mu: np.ndarray) -> np.ndarray:
        return y * np.log(np.divide(y, mu, out=np.ones(len(y)), where=y > 0))

    half = {
        "gaussian": lambda: (y - mu) ** 2 / 2,
        "binomial": lambda: y_log_ratio(y, mu) + y_log_ratio(1 - y, 1 - mu),
        "poisson": lambda: y_log_ratio(y, mu) - y + mu,
        "gamma": lambda: y / mu - 1 - np.log(y / mu),
        "tweedie": lambda: 2 * (np.sqrt(y) - np.sqrt(mu)) ** 2 / np.sqrt(mu),
    }
    return 2 * float(half[family]().mean())


def negative_binomial(y: np.ndarray, mu: np.ndarray) -> float:
    """The mean negative log-likelihood, at the theta that suits these means best."""
    from scipy.optimize import minimize_scalar
    from scipy.stats import nbinom

    def loss(log_theta: float) -> float:
        theta = np.exp(log_theta)
        return -nbinom.logpmf(y, theta, theta / (theta + mu)).mean()

    return float(minimize_scalar(loss, bounds=(-8, 12)).fun)


def disagreement(answer: Any, reference: Any) -> float:
    """One plus the largest relative difference, so that the gap is that difference."""
    answer, reference = np.ravel(answer).astype(float), np.ravel(reference)
    return 1 + float(np.max(np.abs(answer / reference - 1)))
