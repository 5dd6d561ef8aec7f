"""Choosing rows and parameters: folds, class balance, and alpha by cross-validation.

Whatever is random here is seeded, so the same input always gives the same answer.
"""

from collections.abc import Callable, Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from mailnb.bayes.arrays import Indices, Matrix, as_labels, as_matrix, check_parameter
from mailnb.bayes.estimator import Estimator
from mailnb.bayes.formulas import Floats

ALPHAS = (0.01, 0.03, 0.1, 0.3, 1.0, 3.0)


def stratified_folds(y: ArrayLike, folds: int = 5, seed: int = 0) -> Indices:
    """Each example's fold number, with every class dealt evenly among the folds."""
    labels = as_labels(y)
    check_parameter("folds", folds, 2, whole=True)
    if folds > len(labels):
        raise ValueError(f"folds must be no more than the {len(labels)} examples, not {folds}")
    shuffled = np.random.default_rng(seed).permutation(len(labels))
    fold = np.empty(len(labels), np.intp)
    fold[shuffled[np.argsort(labels[shuffled], kind="stable")]] = np.arange(len(labels)) % folds
    return fold


def balanced_weights(y: ArrayLike) -> Floats:
    """A `sample_weight` that gives every class the same total, and all of them len(y)."""
    _, labels, sizes = np.unique(as_labels(y), return_inverse=True, return_counts=True)
    return len(labels) / (len(sizes) * sizes[labels].astype(np.float64))


def balanced_rows(y: ArrayLike, how: Literal["over", "under"] = "over", seed: int = 0) -> Indices:
    """Row numbers that make the classes one size: the largest's ("over") or the smallest's."""
    if how not in ("over", "under"):
        raise ValueError(f"how must be 'over' or 'under', not {how!r}")
    _, labels, sizes = np.unique(as_labels(y), return_inverse=True, return_counts=True)
    size = sizes.max() if how == "over" else sizes.min()
    chance = np.random.default_rng(seed)
    groups = [chance.permutation(np.flatnonzero(labels == label)) for label in range(len(sizes))]
    return np.sort(np.concatenate([np.resize(group, size) for group in groups]))


def choose_alpha(
    make: Callable[..., Estimator],
    X: Matrix,
    y: ArrayLike,
    alphas: Sequence[float] = ALPHAS,
    *,
    folds: int = 5,
    per_class: bool = False,
) -> float | dict[Any, float]:
    """The alpha with which `make(alpha=...)` errs least on held-out folds; log loss breaks ties.

    With `per_class`, each class in turn then gets its own best, given the others'.
    """
    if not len(alphas):
        raise ValueError("alphas is empty: give the values to try")
    X = as_matrix(X)
    labels = as_labels(y, X.shape[0])
    classes, truth = np.unique(labels, return_inverse=True)
    fold = stratified_folds(truth, folds)

    def cost(alpha: float | dict[Any, float]) -> tuple[int, float]:
        logs = np.empty((len(labels), len(classes)))
        for number in np.unique(fold):
            held = fold == number
            model = make(alpha=alpha).fit(X[~held], labels[~held], classes=classes)
            logs[held] = model.predict_log_proba(X[held])
        # A class with one example is impossible in that example's fold, whatever the alpha.
        right = logs[np.arange(len(labels)), truth]
        return int((logs.argmax(axis=1) != truth).sum()), -float(right[np.isfinite(right)].sum())

    shared = min(alphas, key=cost)
    if not per_class:
        return shared
    best = dict.fromkeys(classes.tolist(), shared)
    for label in classes.tolist():
        best = min((best | {label: alpha} for alpha in alphas), key=cost)
    return best
