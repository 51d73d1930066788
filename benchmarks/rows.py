"""The main table: each row's target ratio, its input and the peers that could be fastest.

Peers are listed with the likeliest winner first, so that the others are cut short once behind it.
"""

from collections.abc import Callable

from benchmarks.arrays import fisher, least_squares, logistic, perceptron, svm
from benchmarks.harness import Case, ladder
from benchmarks.inputs import Inputs
from benchmarks.paths import lasso_cv, logistic_cv, path
from benchmarks.processes import command_line, dask_logistic
from benchmarks.tables import fremtpl2, policies

Rows = dict[str, tuple[float, Callable[[Inputs], Case]]]
TALL = (500_000, 100)
TEXT = ("text", 200_000, 100_000)
DENSE = "newton-cholesky intelex:lbfgs newton-cg"

# fmt: off
MAIN: Rows = {
    "least-squares": (2, lambda i: least_squares(
        *i.dense(*TALL, "real", "raw"), "cholesky intelex")),
    "logistic": (10, lambda i: logistic(*i.dense(*TALL, "binary"), DENSE)),
    "logistic-raw": (10, lambda i: logistic(*i.dense(*TALL, "binary", "raw"), "newton-cholesky")),
    "logistic-iid": (4, lambda i: logistic(
        *i.dense(*TALL, "binary", "iid"), "lbfgs intelex:lbfgs")),
    "softmax": (8, lambda i: logistic(
        *i.dense(100_000, 100, "classes"), "newton-cg intelex:lbfgs",
        rungs=ladder(3, 7))),
    "poisson-table": (8, lambda i: policies(i, 1_000_000).case("glum")),
    "fremtpl2": (5, lambda i: fremtpl2(i).case("glum")),
    "covertype": (5, lambda i: logistic(*i.covertype(), "newton-cholesky", 0.1)),
    "fashion": (5, lambda i: logistic(*i.fashion(), "newton-cg", 100, ladder(5, 6))),
    "sparse-logistic": (3, lambda i: logistic(
        *i.synthetic(*TEXT), "newton-cg liblinear snap", 0.1, ladder(6, 8))),
    "imdb": (3, lambda i: logistic(
        *i.tfidf("imdb"), "newton-cg liblinear snap", 0.1, ladder(5, 9))),
    "svm-sparse": (3, lambda i: svm(*i.synthetic(*TEXT), ladder(2, 3), [0.2])),
    "svm-dense": (20, lambda i: svm(*i.dense(100_000, 50, "binary"), ladder(1, 2), [1])),
    "lasso-tall": (2, lambda i: path(
        *i.dense(100_000, 200, "real", active=20), "linear", 1e-3, "scikit-learn")),
    "lasso-wide": (3, lambda i: path(
        *i.dense(500, 20_000, "real", active=20), "linear", 1e-2, "adelie")),
    "fisher": (6, lambda i: fisher(*i.dense(*TALL, "classes"))),
    "perceptron": (3, lambda i: perceptron(*i.dense(*TALL, "binary"))),
    "small-logistic": (3, lambda i: logistic(
        *i.dense(1_000, 10, "binary"), "statsmodels newton-cholesky", calls=200)),
    "cli-small": (3, lambda i: command_line(
        i, policies(i, 200, levels=(3,), numeric=3), "pandas + statsmodels")),
    "cli-large": (4, lambda i: command_line(i, policies(i, 2_000_000), "polars + glum")),
    "logistic-path": (2, lambda i: path(
        *i.dense(5_000, 500, "binary", active=20), "logistic", 1e-2, "adelie glum skglm")),
    "lasso-cv": (2, lambda i: lasso_cv(*i.dense(100_000, 200, "real", active=20))),
    "logistic-cv": (2, lambda i: logistic_cv(*i.dense(50_000, 50, "binary"))),
    "newsgroups": (2, lambda i: logistic(*i.tfidf("newsgroups20"), "newton-cg", 0.1, ladder(5, 8))),
    "dask-logistic": (5, dask_logistic),
    "dask-arrays": (5, lambda i: dask_logistic(i, arrays=True)),
}
# fmt: on
