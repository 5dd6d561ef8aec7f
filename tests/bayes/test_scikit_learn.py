"""By default, the four estimators give scikit-learn's results."""

import lzma
import subprocess
import sys

import numpy as np
import pytest
from scipy import sparse
from sklearn import naive_bayes

from mailnb import bayes

NAMES = ["MultinomialNB", "BernoulliNB", "CategoricalNB", "GaussianNB"]


def sample(classes=3):
    chance = np.random.default_rng(0)
    y = chance.integers(classes, size=300)
    X = chance.poisson(chance.uniform(0.1, 2, (classes, 12))[y])
    return X, np.array(list("dcba"))[y]


def pair(name, **parameters):
    return getattr(bayes, name)(**parameters), getattr(naive_bayes, name)(**parameters)


def assert_same(ours, theirs, X):
    for method in "predict_joint_log_proba", "predict_log_proba", "predict_proba":
        expected = getattr(theirs, method)(X)
        np.testing.assert_allclose(getattr(ours, method)(X), expected, rtol=0, atol=1e-6)
    assert ours.predict(X).tolist() == theirs.predict(X).tolist()


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("classes", [1, 2, 4])
@pytest.mark.parametrize("weighted", [False, True])
def test_fit(name, classes, weighted):
    X, y = sample(classes)
    weights = np.linspace(0.1, 3, len(y)) if weighted else None
    ours, theirs = (model.fit(X, y, weights) for model in pair(name))
    assert_same(ours, theirs, X)
    assert ours.score(X, y, weights) == pytest.approx(theirs.score(X, y, weights))


@pytest.mark.parametrize(
    ("name", "parameters"),
    [
        ("MultinomialNB", {"alpha": 0.01, "fit_prior": False}),
        ("MultinomialNB", {"class_prior": [0.7, 0.2, 0.1]}),
        ("BernoulliNB", {"alpha": 2.5, "binarize": 1}),
        ("CategoricalNB", {"alpha": 0.3, "min_categories": 15}),
        ("CategoricalNB", {"min_categories": list(range(1, 13))}),
        ("GaussianNB", {"var_smoothing": 0.1, "priors": [0.7, 0.2, 0.1]}),
    ],
)
def test_parameters(name, parameters):
    X, y = sample()
    assert_same(*(model.fit(X, y) for model in pair(name, **parameters)), X)


@pytest.mark.parametrize("name", NAMES)
def test_one_example_at_a_time_ends_as_one_fit(name):
    X, y = sample()
    ours, theirs = pair(name)
    for row, label in zip(X.tolist(), y, strict=True):
        ours.partial_fit([row], [label], classes=["b", "c", "d"])
    assert_same(ours, theirs.fit(X, y), X)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("form", [sparse.csr_matrix, sparse.csc_array, sparse.coo_array])
def test_sparse_rows(name, form):
    X, y = sample()
    ours, theirs = pair(name)
    np.testing.assert_allclose(
        ours.fit(form(X), y).predict_joint_log_proba(form(X)),
        theirs.fit(X, y).predict_joint_log_proba(X),
    )


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("classes", [2, 9])
@pytest.mark.parametrize("form", [np.array, np.asfortranarray, sparse.csr_array])
def test_more_rows_than_one_block_holds(name, classes, form):
    chance = np.random.default_rng(0)
    y = chance.integers(classes, size=12_000)
    X = chance.poisson(chance.uniform(0.5, 2, (classes, 60))[y])
    weights = chance.random(len(y))
    ours, theirs = pair(name)
    np.testing.assert_allclose(
        ours.fit(form(X), y, weights).predict_joint_log_proba(form(X)),
        theirs.fit(X, y, weights).predict_joint_log_proba(X),
        rtol=1e-10,
    )


@pytest.mark.parametrize(
    ("name", "attributes"),
    [
        ("MultinomialNB", ["feature_count_", "feature_log_prob_", "class_log_prior_"]),
        ("BernoulliNB", ["feature_count_", "feature_log_prob_", "class_count_"]),
        ("CategoricalNB", ["category_count_", "feature_log_prob_", "n_categories_"]),
        ("GaussianNB", ["theta_", "var_"]),
    ],
)
def test_fitted_attributes(name, attributes):
    ours, theirs = (model.fit(*sample()) for model in pair(name))
    for attribute in attributes:
        for found, expected in zip(
            getattr(ours, attribute), getattr(theirs, attribute), strict=True
        ):
            np.testing.assert_allclose(found, expected)


@pytest.mark.parametrize("name", NAMES)
def test_car_evaluation(public_file, name):
    table = np.loadtxt(public_file("car.data"), str, delimiter=",")
    X = np.column_stack([np.unique(column, return_inverse=True)[1] for column in table.T[:-1]])
    ours, theirs = (model.fit(X, table[:, -1]) for model in pair(name))
    assert_same(ours, theirs, X)


@pytest.mark.parametrize("name", ["MultinomialNB", "BernoulliNB", "GaussianNB"])
def test_spambase(public_file, name):
    with lzma.open(public_file("spambase.data.xz"), "rt") as lines:
        table = np.loadtxt(lines, delimiter=",")
    X, y = table[:, :-1], table[:, -1]
    assert_same(*(model.fit(X[::2], y[::2]) for model in pair(name)), X)


def test_import_needs_only_numpy():
    code = "import sys, mailnb.bayes; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "numpy" in loaded
    assert not {"scipy", "sklearn", "sqlalchemy", "pluggy"} & set(loaded)
