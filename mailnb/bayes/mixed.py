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
        everything = np.arange(self.n_features_in_)
        try:
            self._columns = [
                everything[given if isinstance(given, slice) else list(given)]
                for _, given in self.parts
            ]
        except IndexError as error:
            raise ValueError(f"a part names a column that X does not have: {error}") from None
        except (TypeError, ValueError):
            self._columns = []
        if not self._columns or not all(
            isinstance(part, Estimator) and columns.ndim == 1 and columns.size
            for (part, _), columns in zip(self.parts, self._columns, strict=True)
        ):
            raise ValueError(
                "parts must be one or more pairs of a mailnb.bayes estimator and its columns, "
                "such as (GaussianNB(), [0, 1])"
            )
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
