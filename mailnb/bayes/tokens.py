"""The estimators for token counts, multinomial and Bernoulli, on dense or sparse rows.

Both are linear: a baseline, plus a weight for each token present. The weights are worked out once
after learning, so scoring a sparse row costs what the row holds, whatever the vocabulary.
"""

from abc import abstractmethod
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from mailnb.bayes.arrays import Indices, Matrix, counted, is_sparse
from mailnb.bayes.estimator import SmoothedEstimator
from mailnb.bayes.formulas import Floats, log_absence, presence_weight, smoothed


@dataclass(eq=False, kw_only=True)
class TokenEstimator(SmoothedEstimator):
    """binarize: values above this count as 1 and the rest as 0. None takes them as they are.
    min_count: tokens seen less often than this, over all classes, are left out of the model.
    strongest: score each row as if it held only this many of its tokens, the most telling.
    """

    binarize: float | None = None
    min_count: float = 0
    strongest: int | None = None

    @abstractmethod
    def _linear_form(self, kept: NDArray[np.bool_]) -> tuple[Floats, Floats]:
        """Each class's baseline, and its weight for each token, with only `kept` in the model."""

    def _start(self) -> None:
        super()._start()
        if self.strongest is not None and self.strongest < 1:
            raise ValueError(f"strongest must be 1 or more, or None, not {self.strongest}")
        if self.binarize is not None and not self.binarize >= 0:
            raise ValueError(f"binarize must be 0 or more, or None, not {self.binarize}")
        self.feature_count_ = np.zeros((len(self.classes_), self.n_features_in_))

    def _count(self, X: Matrix, labels: Indices, weights: Floats, sign: int) -> None:
        membership = np.zeros((len(self.classes_), len(labels)))
        membership[labels, np.arange(len(labels))] = weights
        change = _product(membership, self._values(X))
        self.feature_count_ = counted(self.feature_count_, change, sign)
        self._form: tuple[Floats, Floats] | None = None

    def _log_likelihood(self, X: Matrix) -> Floats:
        if self._form is None:
            kept = self._vocabulary()
            baseline, weights = self._linear_form(kept)
            self._form = baseline, np.ascontiguousarray((weights * kept).T)
        baseline, weights = self._form
        X = self._values(X)
        totals = _product(X, weights)
        if self.strongest is not None:
            totals = _strongest_totals(X, weights, self.strongest)
        return totals + baseline

    def _vocabulary(self) -> NDArray[np.bool_]:
        kept: NDArray[np.bool_] = self.feature_count_.sum(axis=0) >= self.min_count
        return kept

    def _values(self, X: Matrix) -> Matrix:
        if is_sparse(X) and not X.has_canonical_format:
            X = X.copy()
            X.sum_duplicates()  # A row may list a token twice, and it is still one token.
        values = X.data if is_sparse(X) else X
        lowest = values.min(initial=0)
        if np.isnan(lowest):
            raise ValueError("X holds NaN: a token that is missing has the count 0")
        if self.binarize is not None:
            values = values > self.binarize
        elif lowest < 0:
            raise ValueError(f"X holds {lowest}, and a count cannot be negative")
        values = values.astype(np.float64, copy=False)
        return type(X)((values, X.indices, X.indptr), X.shape) if is_sparse(X) else values


@dataclass(eq=False, kw_only=True)
class MultinomialNB(TokenEstimator):
    """Token frequencies or, with `binarize=0`, presence only."""

    @property
    def feature_log_prob_(self) -> Floats:
        return self._linear_form(self._vocabulary())[1]

    def _linear_form(self, kept: NDArray[np.bool_]) -> tuple[Floats, Floats]:
        counts = self.feature_count_
        totals = (counts @ kept)[:, None]
        arity = max(int(np.count_nonzero(kept)), 1)
        return np.zeros(len(counts)), np.log(smoothed(counts, totals, self._alphas, arity))


@dataclass(eq=False, kw_only=True)
class BernoulliNB(TokenEstimator):
    """Presence, with each absent token counted as evidence too."""

    binarize: float | None = 0.0

    @property
    def feature_log_prob_(self) -> Floats:
        return np.log(smoothed(self.feature_count_, self.class_count_[:, None], self._alphas, 2))

    def _count(self, X: Matrix, labels: Indices, weights: Floats, sign: int) -> None:
        super()._count(X, labels, weights, sign)
        if sign < 0:  # The examples' absent tokens are taken out too, and must have been there.
            counted(self.class_count_, self.feature_count_.max(axis=1), sign)

    def _values(self, X: Matrix) -> Matrix:
        X = super()._values(X)
        if self.binarize is None and X.max() > 1:
            raise ValueError("X holds values above 1: set binarize=0 to count them as present")
        return X

    def _linear_form(self, kept: NDArray[np.bool_]) -> tuple[Floats, Floats]:
        counts = self.feature_count_, self.class_count_[:, None], self._alphas
        return log_absence(*counts) @ kept, presence_weight(*counts)


def _product(left: Matrix, right: Matrix) -> Floats:
    # Looking for infinities in the small result saves a pass over X.
    with np.errstate(invalid="ignore", over="ignore"):
        product: Floats = left @ right
    if not np.isfinite(product).all():
        raise ValueError("X holds counts that are infinite or too large to add up")
    return product


def _strongest_totals(X: Matrix, weights: Floats, most: int) -> Floats:
    """Each row's sum over the `most` tokens whose terms differ most between the classes."""
    if is_sparse(X):
        entries = X.tocoo()
        rows, columns, values = entries.row, entries.col, entries.data
    else:
        rows, columns = X.nonzero()
        values = X[rows, columns]
    terms = values[:, None] * weights[columns]
    order = np.lexsort((columns, -np.ptp(terms, axis=1), rows))
    # Rows come in order, and that sort moves entries only within their row.
    kept = order[np.arange(len(rows)) - np.searchsorted(rows, rows) < most]
    totals = np.zeros((X.shape[0], weights.shape[1]))
    np.add.at(totals, rows[kept], terms[kept])
    return totals
