"""What the estimators do beyond scikit-learn's."""

import pickle
from functools import partial

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from mailnb.bayes import BernoulliNB, CategoricalNB, GaussianNB, MixedNB, MultinomialNB

NAN = float("nan")
PARTS = [(MultinomialNB(), [0]), (CategoricalNB(), slice(1, 2)), (GaussianNB(), [2])]
MAKERS = [MultinomialNB, BernoulliNB, CategoricalNB, GaussianNB, partial(MixedNB, PARTS)]
X = np.array([[3, 0, 1], [2, 0, 0], [1, 1, 2], [0, 2, 1], [0, 3, 4], [1, 2, 0]])
Y = np.array(["ham"] * 3 + ["spam"] * 3)


def test_worked_example():
    rows = [[0, 0]] * 2 + [[1, 0]] * 3 + [[2, 1]] * 4 + [[0, 1], [1, 1], [1, 1]]
    model = CategoricalNB(min_categories=[4, 3], smooth_prior=True)
    model.fit(rows, list("A" * 9 + "B" * 3), classes=list("ABCD"))
    joint = np.exp(model.predict_joint_log_proba([[0, 0]]))
    assert_allclose(joint, [[0.072115, 0.011905, 0.005208, 0.005208]], atol=5e-7)
    assert model.predict_or_abstain([[0, 0]], 0.065, "joint").tolist() == [None]
    assert model.predict_or_abstain([[0, 0]], 0.06, "joint").tolist() == ["A"]


@pytest.mark.parametrize(("scale", "gap"), [("posterior", 0.5), ("log", np.log(3))])
def test_abstains_below_the_margin(scale, gap):
    model = CategoricalNB().fit([[0], [0], [1], [1]], [7, 7, 8, 8])
    assert model.predict_or_abstain([[0], [1]], gap - 0.01, scale).tolist() == [7, 8]
    assert model.predict_or_abstain([[0], [1]], gap + 0.01, scale).tolist() == [None, None]


@pytest.mark.parametrize("make", MAKERS)
@settings(derandomize=True, deadline=None, max_examples=25)
@given(
    st.lists(
        st.tuples(
            st.lists(st.integers(0, 9), min_size=3, max_size=3),
            st.sampled_from(["ham", "spam"]),
            st.sampled_from([1, 0.1, 2.7]),
        ),
        min_size=1,
        max_size=6,
    ),
    st.randoms(),
)
def test_unlearning_in_any_order_restores_the_scores(make, lessons, chance):
    model = make().fit(X, Y)
    before = model.predict_joint_log_proba(X)
    for row, label, weight in lessons:
        model.partial_fit([row], [label], sample_weight=[weight])
    assert not np.array_equal(model.predict_joint_log_proba(X), before)
    for row, label, weight in chance.sample(lessons, len(lessons)):
        model.unlearn([row], [label], [weight])
    assert_allclose(model.predict_joint_log_proba(X), before, atol=1e-9)


@pytest.mark.parametrize("make", MAKERS)
def test_unlearning_everything_leaves_no_opinion(make):
    model = make().fit(X, Y, np.linspace(0.1, 0.9, 6))
    for row, label, weight in zip(X, Y, np.linspace(0.1, 0.9, 6), strict=True):
        model.unlearn([row], [label], [weight])
    assert_array_equal(model.class_count_, 0)
    assert_allclose(model.predict_proba(X), 0.5)


@pytest.mark.parametrize("make", MAKERS)
@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda m: m.unlearn(X, ["ham"] * 6), "not learned"),
        (lambda m: m.partial_fit(X[:1], ["eggs"]), "'eggs' is not one of"),
        (lambda m: m.partial_fit(X[:1], [1]), "1 is not one of"),
        (lambda m: m.partial_fit(X, Y, classes=["a"]), "already"),
        (lambda m: m.partial_fit(X[:, :2], Y), "2 columns"),
        (lambda m: m.fit(X, Y[:2]), "one label for each"),
        (lambda m: m.fit(X, [NAN] * 6), "NaN"),
        (lambda m: m.fit(X, ["ham", NAN] * 3), "NaN"),
        (lambda m: m.fit(X, ["ham", None] * 3), "None"),
        (lambda m: m.fit(X, ["ham", 1] * 3), "all strings or all numbers"),
        (lambda m: m.partial_fit(X[:1], np.array([1], object)), "1 is not one of"),
        (lambda m: m.fit(X, Y, classes=["ham", "spam", None]), "classes must be"),
        (lambda m: m.partial_fit(X, Y, classes={"ham", "spam"}), "classes must be a list"),
        (lambda m: m.fit(X, Y, {"ham": 1}), "sample_weight"),
        (lambda m: m.fit(X, Y, [1e308] * 6), "sample_weight"),
        (lambda m: m.score(X, Y, [0] * 6), "sample_weight"),
        (lambda m: m.predict(X + 1j), "real numbers"),
        (lambda m: m.predict([[1, 2, 3], [1]]), "one length"),
        (lambda m: m.predict_or_abstain(X, NAN), "margin"),
        (lambda m: m.fit(X, Y, [-1] * 6), "sample_weight"),
        (lambda m: m.fit(X, Y, classes=[]), "empty"),
        (lambda m: m.fit(np.empty((0, 3)), []), "a row for each"),
        (lambda m: m.predict(X[0]), "a row for each"),
        (lambda m: m.predict([["a", "b", "c"]]), "numbers"),
        (lambda m: m.predict_or_abstain(X, 1, "odds"), "scale"),
    ],
)
def test_bad_input_is_named_and_changes_nothing(make, call, cause):
    model = make().fit(X, Y)
    before = model.predict_joint_log_proba(X)
    with pytest.raises(ValueError, match=cause):
        call(model)
    assert_array_equal(model.predict_joint_log_proba(X), before)


@pytest.mark.parametrize(
    ("make", "row", "cause"),
    [
        (MultinomialNB, [-1, 0, 0], "negative"),
        (MultinomialNB, [np.inf, 0, 0], "infinite"),
        (BernoulliNB, [NAN, 0, 0], "NaN"),
        (CategoricalNB, [0, 0, -1], "codes from 0"),
        (CategoricalNB, [0, 0, 10**12], "codes from 0"),
        (CategoricalNB, [0, 0, 0.5], "whole numbers"),
        (GaussianNB, [NAN, 0, 1e200], "beyond"),
        (MAKERS[-1], [1, 1, np.inf], "beyond"),
    ],
)
def test_impossible_values_are_refused(make, row, cause):
    model = make().fit(X, Y)
    before = model.predict_joint_log_proba(X)
    for call in model.predict, partial(model.fit, y=["ham"]), partial(model.partial_fit, y=["ham"]):
        with pytest.raises(ValueError, match=cause):
            call([row])
    assert_array_equal(model.predict_joint_log_proba(X), before)


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (MultinomialNB(alpha=0), "alpha"),
        (MultinomialNB(alpha=[1, 2]), "alpha"),
        (MultinomialNB(alpha={"ham": 1}), "alpha"),
        (MultinomialNB(class_prior=[1]), "prior"),
        (MultinomialNB(class_prior=[0, 0]), "prior"),
        (MultinomialNB(class_prior={"ham": 0.5, "spam": 0.5}), "prior"),
        (MultinomialNB(alpha="1"), "alpha"),
        (MultinomialNB(min_count=None), "min_count"),
        (MultinomialNB(min_count=NAN), "min_count"),
        (MultinomialNB(strongest=0), "strongest"),
        (MultinomialNB(strongest=1.5), "strongest"),
        (BernoulliNB(binarize=-1), "binarize"),
        (BernoulliNB(binarize=None), "above 1"),
        (CategoricalNB(min_categories=[2, 2]), "min_categories"),
        (CategoricalNB(missing="drop"), "missing"),
        (GaussianNB(var_smoothing=-1), "var_smoothing"),
        (GaussianNB(min_variance=None), "min_variance"),
        (MixedNB([]), "parts"),
        (MixedNB([GaussianNB()]), "parts"),
        (MixedNB([(GaussianNB, [0])]), "parts"),
        (MixedNB([(GaussianNB(), 0)]), "parts"),
        (MixedNB([(GaussianNB(), [[0]])]), "parts"),
        (MixedNB([(GaussianNB(), [3])]), "column"),
    ],
)
def test_bad_parameters_are_named(model, cause):
    with pytest.raises(ValueError, match=cause):
        model.fit(X, Y)
    with pytest.raises(ValueError, match="call fit"):
        model.predict(X)


@pytest.mark.parametrize(
    ("model", "row"),
    [(BernoulliNB(), [0, 1, 1]), (CategoricalNB(), [NAN, 0, 1]), (MultinomialNB(), [0, 2, 0])],
)
def test_unlearning_what_was_never_learned_is_refused(model, row):
    with pytest.raises(ValueError, match="not learned"):
        model.fit(X, Y).unlearn([row], ["ham"])


@pytest.mark.parametrize("make", MAKERS)
def test_pickles(make):
    model = make().fit(X, Y)
    assert_array_equal(pickle.loads(pickle.dumps(model)).predict_proba(X), model.predict_proba(X))


@pytest.mark.parametrize("make", [MultinomialNB, BernoulliNB, CategoricalNB])
def test_alpha_for_each_class(make):
    def joint(alpha):
        return make(alpha=alpha).fit(X, Y).predict_joint_log_proba(X)

    expected = np.column_stack([joint(0.1)[:, 0], joint(3)[:, 1]])
    assert_allclose(joint({"spam": 3, "ham": 0.1}), expected)


def test_multinomial_on_presence_only():
    expected = MultinomialNB().fit(X > 0, Y).predict_proba(X > 0)
    assert_allclose(MultinomialNB(binarize=0).fit(X, Y).predict_proba(X), expected)


@pytest.mark.parametrize(
    "model", [BernoulliNB(), MultinomialNB(), MultinomialNB(binarize=1), MultinomialNB(strongest=1)]
)
def test_a_token_listed_twice_in_a_sparse_row_is_one_token(model):
    twice = sparse.csr_array(([1, 1, 1], [0, 1, 0], [0, 3]), shape=(1, 3))
    model.fit(X, Y)
    assert_allclose(model.predict_proba(twice), model.predict_proba([[2, 1, 0]]))
    assert twice.indices.tolist() == [0, 1, 0]


def test_a_token_in_every_example_with_fractional_weights():
    weights = np.random.default_rng(0).random(1000)
    model = BernoulliNB(alpha=1e-30).fit(np.ones((1000, 2)), [0, 1] * 500, weights)
    assert np.isfinite(model.predict_joint_log_proba([[0, 1]])).all()


@pytest.mark.parametrize("make", [MultinomialNB, BernoulliNB])
def test_rare_tokens_are_as_if_they_had_no_column(make):
    wide = np.column_stack([X, [1, 0, 0, 0, 0, 0]])
    assert_allclose(
        make(min_count=2).fit(wide, Y).predict_joint_log_proba(wide),
        make().fit(X, Y).predict_joint_log_proba(X),
    )


@pytest.mark.parametrize("make", [MultinomialNB, BernoulliNB])
@pytest.mark.parametrize("form", [np.array, sparse.csr_array])
def test_only_the_strongest_tokens_count(make, form):
    rows = [[1, 1, 1, 0], [1, 0, 1, 0], [1, 0, 0, 1], [0, 1, 1, 1], [0, 1, 1, 1], [0, 1, 0, 1]]
    queries = form([[1, 1, 1, 0], [0, 0, 0, 0], [0, 1, 1, 0]])
    assert_allclose(
        make(strongest=1).fit(rows, Y).predict_joint_log_proba(queries),
        make().fit(rows, Y).predict_joint_log_proba([[1, 0, 0, 0], [0, 0, 0, 0], [0, 1, 0, 0]]),
    )


def test_a_category_never_learned_has_the_count_zero():
    model = CategoricalNB().fit([[0], [1], [1]], ["a", "b", "b"])
    assert_allclose(np.exp(model.predict_joint_log_proba([[9]])), [[1 / 3 * 1 / 3, 2 / 3 * 1 / 4]])


@pytest.mark.parametrize("make", [CategoricalNB, partial(GaussianNB, var_smoothing=0)])
def test_missing_values_are_left_out(make):
    model = make().fit(X, Y)
    without = make().fit(X[:, 1:], Y).predict_joint_log_proba([[1, 2]])
    assert_allclose(model.predict_joint_log_proba([[None, 1, 2]]), without)
    before = model.predict_joint_log_proba(X)
    model.partial_fit([[NAN] * 3] * 2, ["ham", "spam"])
    assert_allclose(model.predict_joint_log_proba(X), before)


def test_missing_as_a_category_of_its_own():
    gappy = np.where(X == 0, NAN, X - 1)
    recoded = np.where(X == 0, np.nanmax(gappy, axis=0) + 1, gappy)
    assert_allclose(
        CategoricalNB(missing="category").fit(gappy, Y).predict_joint_log_proba(gappy),
        CategoricalNB().fit(recoded, Y).predict_joint_log_proba(recoded),
    )


def test_imputes_from_the_other_attributes():
    model = CategoricalNB().fit([[0, 2]] * 3 + [[1, 0]] * 4, list("aaabbbb"))
    filled = model.impute([[0, None], [None, 0], [None, None], [1, 2]])
    assert filled.tolist() == [[0, 2], [1, 0], [1, 0], [1, 2]]


def test_variance_floor():
    rows, labels = [[5.0], [5.0], [0.0], [4.0]], list("aabb")
    model = GaussianNB(var_smoothing=0, min_variance=0.5).fit(rows, labels)
    assert model.var_.tolist() == [[0.5], [4]]


@pytest.mark.parametrize("value", [5, 0.1, 1e9 + 0.1, 1 / 3e7])
@pytest.mark.parametrize("weights", [None, np.linspace(0.1, 3, 10)])
def test_constant_data_give_the_prior(value, weights):
    model = GaussianNB().fit([[value]] * 10, list("aaaaaaabbb"), weights)
    prior = np.exp(model.class_log_prior_)
    assert_allclose(model.predict_proba([[value], [value + 1]]), [prior] * 2, atol=1e-6)


@pytest.mark.parametrize(("learned", "asked"), [(1e-60, 1e99), (1e-160, 1)])
def test_a_distance_that_overflows_is_refused(learned, asked):
    with pytest.raises(ValueError, match="min_variance"):
        GaussianNB().fit(X * learned, Y).predict(X * asked)


def test_gaps_in_many_rows_far_from_zero():
    chance = np.random.default_rng(0)
    rows = 1e9 + chance.normal(size=(9000, 20))
    rows[chance.random(rows.shape) < 0.2] = NAN
    model = GaussianNB(var_smoothing=0).fit(rows, np.arange(9000) % 2)
    assert_allclose(model.var_, [np.nanvar(rows[n::2] - 1e9, axis=0) for n in (0, 1)], rtol=1e-6)


def test_running_variance_is_precise_far_from_zero():
    model = GaussianNB(var_smoothing=0)
    for value in 1, 2, 3:
        model.partial_fit([[1e9 + value]], ["a"])
    assert_allclose(model.var_, [[2 / 3]])


def test_a_class_that_never_had_an_attribute_is_like_everyone():
    model = GaussianNB().fit([[1, NAN], [3, NAN], [NAN, NAN], [NAN, NAN]], list("aabb"))
    assert_allclose(model.predict_proba([[2, 7], [50, NAN]]), 0.5)


@pytest.mark.parametrize("form", [np.array, sparse.csr_array])
def test_mixed_adds_likelihoods_and_counts_the_prior_once(form):
    parts = [(BernoulliNB(), (0, 1)), (CategoricalNB(), [1]), (GaussianNB(), [2])]
    rows, labels = X[1:], Y[1:]
    mixed = MixedNB(parts).fit(form(rows), labels)
    assert not hasattr(parts[0][0], "classes_")
    joints = [p.fit(rows[:, c], labels).predict_joint_log_proba(X[:, c]) for p, c in parts]
    assert_allclose(mixed.predict_joint_log_proba(form(X)), sum(joints) - 2 * np.log([0.4, 0.6]))
