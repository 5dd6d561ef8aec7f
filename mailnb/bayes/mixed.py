"""One estimator over columns of different kinds: tokens, categories and measurements."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mailnb.bayes.arrays import Indices, Matrix
from mailnb.bayes.estimator import Estimator
from mailnb.bayes.formulas import Floats


@dataclass(eq=False)
class MixedNB(Estimator):
    """Adds up its parts' log-likelihoods, and counts the prior once: the first part's.

    parts: (estimator, its columns of X) pairs. They stay as given; `parts_` holds fitted copies.
    """

    parts: Sequence[tuple[Estimator, slice | Sequence[int]]]

    @property
    def class_log_prior_(self) -> Floats:
        return self.parts_[0].class_log_prior_

    def _start(self) -> None:
        try:
            self._columns = [np.arange(self.n_features_in_)[given] for _, given in self.parts]
        except IndexError as error:
            raise ValueError(f"a part names a column that X does not have: {error}") from None
        if not self.parts or not all(columns.ndim and columns.size for columns in self._columns):
            raise ValueError("parts must be one or more (estimator, list or slice of columns)")
        self.parts_ = [copy.copy(part) for part, _ in self.parts]
        for part, columns in zip(self.parts_, self._columns, strict=True):
            part._begin(self.classes_, len(columns))

    def _count(self, X: Matrix, labels: Indices, weights: Floats, sign: int) -> None:
        self.parts_ = [
            copy.copy(part)._change(X[:, columns], self.classes_[labels], weights, sign)
            for part, columns in zip(self.parts_, self._columns, strict=True)
        ]

    def _log_likelihood(self, X: Matrix) -> Floats:
        total = np.zeros((X.shape[0], len(self.classes_)))
        for part, columns in zip(self.parts_, self._columns, strict=True):
            total += part._log_likelihood(X[:, columns])
        return total
