import numpy as np
import pytest

from mailnb.bayes import (
    GaussianNB,
    MultinomialNB,
    balanced_rows,
    balanced_weights,
    choose_alpha,
    stratified_folds,
)

Y = np.array(["ham"] * 20 + ["spam"] * 5)


def test_folds_share_out_each_class():
    fold = stratified_folds(Y, 5)
    assert np.bincount(fold[Y == "ham"]).tolist() == [4] * 5
    assert np.bincount(fold[Y == "spam"]).tolist() == [1] * 5
    assert (fold == stratified_folds(Y, 5)).all()
    assert (fold != stratified_folds(Y, 5, seed=1)).any()


@pytest.mark.parametrize("folds", [1, 26, 2.5, None])
def test_impossible_folds(folds):
    with pytest.raises(ValueError, match="folds must be"):
        stratified_folds(Y, folds)


@pytest.mark.parametrize("choose", [stratified_folds, balanced_rows, balanced_weights])
@pytest.mark.parametrize("y", [[], 3, [[0, 1]] * 6, [0, float("nan")] * 3, ["a", None] * 3])
def test_what_is_no_list_of_labels_is_refused(choose, y):
    with pytest.raises(ValueError, match="y must be"):
        choose(y)


def test_weights_level_the_classes():
    model = GaussianNB().fit(np.arange(25)[:, None], Y, balanced_weights(Y))
    assert model.class_count_.tolist() == [12.5, 12.5]


def test_resampling_levels_the_classes():
    assert np.bincount(balanced_rows(Y)).tolist() == [1] * 20 + [4] * 5
    under = balanced_rows(Y, "under")
    assert len(set(under)) == 10
    assert Y[under].tolist() == ["ham"] * 5 + ["spam"] * 5


def test_alpha_is_chosen_on_held_out_rows():
    # Noise can be fitted but not predicted, so only heavy smoothing does well on other rows.
    noise = np.random.default_rng(0).poisson(0.2, (25, 200))
    assert choose_alpha(MultinomialNB, noise, Y, [0.001, 1000]) == 1000
    telling = np.column_stack([Y == "ham", Y == "spam"])
    assert choose_alpha(MultinomialNB, telling, Y, [1000, 0.001]) == 0.001


def test_alpha_for_each_class():
    # Ham always holds the first token, and spam any other: their best alphas lie far apart.
    X = np.eye(6)[[0] * 20 + [1, 2, 3, 4, 5]]
    chosen = choose_alpha(MultinomialNB, X, Y, [0.001, 1], per_class=True)
    assert chosen == {"ham": 0.001, "spam": 1}
