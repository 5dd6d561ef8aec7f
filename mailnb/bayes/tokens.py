"""The estimators for token counts, multinomial and Bernoulli, on dense or sparse rows.

Both are linear: a baseline, plus a weight for each token present. The weights are worked out once
after learning, so scoring a sparse row costs what the row holds, whatever the vocabulary.
"""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce
from operator import iadd
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mailnb.bayes.arrays import Indices, Matrix, check_parameter, counted, is_sparse, row_blocks
from mailnb.bayes.estimator import SmoothedEstimator
from mailnb.bayes.formulas import Floats, log_absence, presence_weight, smoothed

# Up to this many classes, scipy multiplies by each one's weights faster than by all at once.
_FEW_CLASSES = 6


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
        check_parameter("min_count", self.min_count)
        if self.strongest is not None:
            check_parameter("strongest", self.strongest, 1, whole=True)
        if self.binarize is not None:
            check_parameter("binarize", self.binarize)
        self.feature_count_ = np.zeros((len(self.classes_), self.n_features_in_))

    def _count(self, X: Matrix, labels: Indices, weights: Floats, sign: int) -> None:
        membership = np.zeros((len(self.classes_), len(labels)))
        membership[labels, np.arange(len(labels))] = weights
        # Each block costs a pass over the counts, so it must hold more than they do.
        blocks = self._blocks(X, least=2 * self.feature_count_.size)
        with np.errstate(invalid="ignore", over="ignore"):
            change = reduce(iadd, (_products(part.T, membership[:, rows]) for rows, part in blocks))
        self.feature_count_ = counted(self.feature_count_, _finite(change), sign)
        self._form: tuple[Floats, Floats] | None = None

    def _log_likelihood(self, X: Matrix) -> Floats:
        if self._form is None:
            kept = self._vocabulary()
            baseline, weights = self._linear_form(kept)
            weights, many = weights * kept, len(weights) > _FEW_CLASSES
            # Laid out as `_products` reads them, or scipy would copy them for every row scored.
            self._form = baseline, np.asfortranarray(weights) if many else weights
        baseline, weights = self._form
        totals = np.empty((len(baseline), X.shape[0]))
        with np.errstate(invalid="ignore", over="ignore"):
            for rows, block in self._blocks(X):
                if self.strongest is None:
                    totals[:, rows] = _products(block, weights)
                else:
                    totals[:, rows] = _strongest_totals(block, weights.T, self.strongest).T
        return _finite(totals).T + baseline

    def _vocabulary(self) -> NDArray[np.bool_]:
        kept: NDArray[np.bool_] = self.feature_count_.sum(axis=0) >= self.min_count
        return kept

    def _blocks(self, X: Matrix, least: int = 0) -> Iterator[tuple[slice, Matrix]]:
        """`X`, checked and as floats, some rows at a time: all at once would leave the cache."""
        height, width = X.shape
        if not is_sparse(X):
            for rows in row_blocks(height, width, least):
                yield rows, self._values(X[rows])
            return
        if not (self._repeats_add_up() or X.has_canonical_format):
            X = X.copy()
            X.sum_duplicates()
        # Making a sparse matrix has a fixed cost, which larger blocks spread.
        for rows in row_blocks(height, X.nnz / height, max(least, 2**18)):
            ends = X.indptr[rows.start : rows.stop + 1]
            held = slice(ends[0], ends[-1])
            parts = self._values(X.data[held]), X.indices[held], ends - ends[0]
            yield rows, type(X)(parts, (len(ends) - 1, width))

    def _repeats_add_up(self) -> bool:
        """Whether a token that a sparse row lists twice can be taken an entry at a time."""
        return False

    def _values(self, values: NDArray[Any]) -> Floats:
        lowest = values.min(initial=0)
        if np.isnan(lowest):
            raise ValueError("X holds NaN: a token that is missing has the count 0")
        if self.binarize is not None:
            values = values > self.binarize
        elif lowest < 0:
            raise ValueError(f"X holds {lowest}, and a count cannot be negative")
        return values.astype(np.float64, copy=False)


@dataclass(eq=False, kw_only=True)
class MultinomialNB(TokenEstimator):
    """Token frequencies or, with `binarize=0`, presence only."""

    @property
    def feature_log_prob_(self) -> Floats:
        return self._linear_form(self._vocabulary())[1]

    def _repeats_add_up(self) -> bool:
        return self.binarize is None and self.strongest is None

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

    def _values(self, values: NDArray[Any]) -> Floats:
        if self.binarize is None and values.max(initial=0) > 1:
            raise ValueError("X holds values above 1: set binarize=0 to count them as present")
        return super()._values(values)

    def _linear_form(self, kept: NDArray[np.bool_]) -> tuple[Floats, Floats]:
        totals = self.class_count_[:, None]
        # Fractional weights can round a token's count to just above its class's.
        counts = np.minimum(self.feature_count_, totals), totals, self._alphas
        return log_absence(*counts) @ kept, presence_weight(*counts)


def _products(matrix: Matrix, vectors: Floats) -> Floats:
    """`matrix` times each of `vectors`, which has a row for each class, as the result does."""
    if is_sparse(matrix) and len(vectors) <= _FEW_CLASSES:
        return np.array([matrix @ vector for vector in vectors])
    products: Floats = matrix @ vectors.T
    return products.T


def _finite(sums: Floats) -> Floats:
    # Looking for infinities in the small result saves a pass over X.
    if not np.isfinite(sums).all():
        raise ValueError("X holds counts that are infinite or too large to add up")
    return sums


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
