"""Fits with a ridge, lasso or elastic-net penalty."""

import math

import numpy as np

from lineal.model.losses import likelihood_of
from lineal.model.task import Estimate, Task
from lineal.objective.penalty import Penalty
from lineal.solvers import smooth
from lineal.solvers.moments import column_moments
from lineal.solvers.problem import Problem
from lineal.solvers.start import null_model


def learn(task: Task) -> Estimate:
    options, source = task.options, task.source
    loss, columns = likelihood_of(options, task.response), len(task.terms)
    factor = np.ones(columns)
    factor[: task.intercept] = 0.0
    unit = column_moments(source).units() if options.standardize else np.ones(columns)
    problem = Problem.of(source, loss, Penalty(options.alpha, 0.0, factor, unit).l2)
    prepared = smooth.prepare(problem, null_model(source, loss))
    optimum = smooth.minimise(prepared, smooth.goal_for(prepared, hessian=False))
    stats = {
        "nobs": task.nobs,
        "deviance": 2 * optimum.loss,
        "null_deviance": 2 * prepared.null.loss,
    }
    status = "converged" if optimum.ending == "converged" else "limit"
    coef = problem.basis.to_user(optimum.coef)
    return Estimate(coef, status, optimum.steps, math.sqrt(max(optimum.error, 0)), stats)
