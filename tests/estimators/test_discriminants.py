"""Fisher's discriminant and the SVM as scikit-learn estimators."""

import pytest
from sklearn.utils.estimator_checks import check_estimator

from lineal import FisherDiscriminant, LinearSVM


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "estimator",
    [
        FisherDiscriminant(),
        FisherDiscriminant(shrinkage="auto"),
        LinearSVM(),
        LinearSVM(loss="squared_hinge"),
    ],
    ids=repr,
)
def test_scikit_learn_checks(estimator):
    results = check_estimator(estimator, on_fail=None)
    assert {r["check_name"]: r["exception"] for r in results if r["status"] == "failed"} == {}
