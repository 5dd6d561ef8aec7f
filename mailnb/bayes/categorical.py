"""The estimator for categorical attributes, coded 0, 1, 2... with NaN or None for missing."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from mailnb.bayes.arrays import Indices, Matrix, as_dense, counted
from mailnb.bayes.estimator import SmoothedEstimator
from mailnb.bayes.formulas import Floats, smoothed

# Counts are kept for every code up to the highest, so an ID given as a code would exhaust memory.
MOST_CATEGORIES = 2**24
_MISSING = -1


@dataclass(eq=False, kw_only=True)
class CategoricalNB(SmoothedEstimator):
    """One distribution for each class and attribute. A code never learned has the count 0.

    min_categories: the declared arity, of all attributes or of each. Higher codes extend it.
    missing: "skip" leaves a missing value out of the product; "category" makes it one more value.
    """

    min_categories: ArrayLike | None = None
    missing: Literal["skip", "category"] = "skip"

    @property
    def n_categories_(self) -> Indices:
        return np.array([counts.shape[1] for counts in self.category_count_])

    @property
    def feature_log_prob_(self) -> list[Floats]:
        return [table[:-2].T for table in self._log_tables()]

    def impute(self, X: Matrix) -> Floats:
        """A copy of `X` with each missing value replaced by its likeliest, given the row's rest."""
        X = as_dense(self._checked(X))
        filled: Floats = X.astype(np.float64)
        posterior = self.predict_proba(X)
        for column, logs in zip(filled.T, self.feature_log_prob_, strict=True):
            gaps = np.isnan(column)
            column[gaps] = (posterior[gaps] @ np.exp(logs)).argmax(axis=1)
        return filled

    def _start(self) -> None:
        super()._start()
        if self.missing not in ("skip", "category"):
            raise ValueError(f"missing must be 'skip' or 'category', not {self.missing!r}")
        arities = np.asarray(1 if self.min_categories is None else self.min_categories)
        if (
            arities.dtype.kind not in "iu"
            or arities.shape not in ((), (self.n_features_in_,))
            or not 1 <= arities.min() <= arities.max() <= MOST_CATEGORIES
        ):
            raise ValueError(
                f"min_categories must be a whole number from 1 to {MOST_CATEGORIES}, "
                f"or one for each of {self.n_features_in_} attributes"
            )
        self._declared: list[int] = np.broadcast_to(arities, self.n_features_in_).tolist()
        self.category_count_ = [np.zeros((len(self.classes_), n)) for n in self._declared]

    def _count(self, X: Matrix, labels: Indices, weights: Floats, sign: int) -> None:
        classes = len(self.classes_)
        tables = []
        for codes, old, declared in zip(
            _codes(X), self.category_count_, self._declared, strict=True
        ):
            arity = max(old.shape[1], codes.max() + 1)
            counts = np.zeros((classes, arity))
            counts[:, : old.shape[1]] = old
            cells = np.bincount(
                (codes - _MISSING) * classes + labels, weights, (arity + 1) * classes
            )
            change = cells[classes:].reshape(arity, classes).T.astype(np.float64)
            counts = counted(counts, change, sign)
            if sign < 0:
                # The examples' missing values are taken out too, and must have been there.
                counted(self.class_count_, counts.sum(axis=1), sign)
                # A code that only these examples held no longer adds to the arity.
                in_use = np.flatnonzero(counts.any(axis=0))
                counts = counts[:, : max(declared, in_use.max(initial=0) + 1)]
            tables.append(counts)
        self.category_count_ = tables
        self._tables: list[Floats] | None = None

    def _log_likelihood(self, X: Matrix) -> Floats:
        total = np.zeros((X.shape[0], len(self.classes_)))
        for codes, table in zip(_codes(X), self._log_tables(), strict=True):
            total += table.take(np.minimum(codes, len(table) - 2), axis=0)
        return total

    def _log_tables(self) -> list[Floats]:
        """For each attribute: a row for each code, then one for any other, then one for missing."""
        if self._tables is None:
            self._tables = [self._log_table(counts) for counts in self.category_count_]
        return self._tables

    def _log_table(self, counts: Floats) -> Floats:
        present = counts.sum(axis=1, keepdims=True)
        absent = np.maximum(self.class_count_[:, None] - present, 0)
        cells = np.hstack([counts, np.zeros_like(present), absent])
        arity = counts.shape[1]
        if self.missing == "category":
            logs = np.log(smoothed(cells, present + absent, self._alphas, arity + 1))
        else:
            logs = np.log(smoothed(cells, present, self._alphas, arity))
            logs[:, _MISSING] = 0
        return np.ascontiguousarray(logs.T)


def _codes(X: Matrix) -> Indices:
    """The checked codes, with a row for each attribute."""
    values = as_dense(X).T
    gaps = np.isnan(values) if values.dtype.kind == "f" else None
    if gaps is not None:
        values = np.where(gaps, 0, values)
    if values.min() < 0 or float(values.max()) >= MOST_CATEGORIES:
        raise ValueError(f"X must hold category codes from 0 to {MOST_CATEGORIES - 1}, or NaN")
    codes = values.astype(np.intp, order="C")
    if gaps is not None:
        if (codes != values).any():
            raise ValueError("X must hold whole numbers as codes: use GaussianNB for measurements")
        codes[gaps] = _MISSING
    return codes
