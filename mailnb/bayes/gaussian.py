"""The estimator for numeric attributes. NaN or None is missing, and left out of the product."""

from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from mailnb.bayes.arrays import Indices, Matrix, as_dense, counted
from mailnb.bayes.estimator import Estimator
from mailnb.bayes.formulas import Floats, log_density, merge_moments

# Above this, a squared distance over a small variance could overflow.
LARGEST_VALUE = 1e100
# The variance when the data are constant and so give no scale for a floor.
_POINT_VARIANCE = 1e-9
# Rows are scored in blocks of this many values, so that the temporaries stay in the CPU's cache.
_BLOCK = 2**14

_Moments: TypeAlias = tuple[Floats, Floats, Floats]


@dataclass(eq=False, kw_only=True)
class GaussianNB(Estimator):
    """A running mean and variance for each class and attribute.

    fit_prior: False makes the prior uniform. priors: the prior, in the order of `classes_`.
    var_smoothing: this share of the widest attribute's variance is added to every variance.
    min_variance: no variance is lower than this.
    """

    fit_prior: bool = True
    priors: ArrayLike | None = None
    var_smoothing: float = 1e-9
    min_variance: float = 0.0

    @property
    def class_log_prior_(self) -> Floats:
        return self._log_prior(self.priors, self.class_count_ if self.fit_prior else None)

    @property
    def theta_(self) -> Floats:
        return self._normals()[0]

    @property
    def var_(self) -> Floats:
        return self._normals()[1]

    def _start(self) -> None:
        if not (0 <= self.var_smoothing < np.inf and 0 <= self.min_variance < np.inf):
            raise ValueError("var_smoothing and min_variance must be finite, and 0 or more")
        self._log_prior(self.priors, None)
        # A row for each class, and a last one for all examples together, unweighted.
        empty = np.zeros((len(self.classes_) + 1, self.n_features_in_))
        self._moments: _Moments = empty, empty, empty

    def _count(self, X: Matrix, labels: Indices, weights: Floats, sign: int) -> None:
        values, complete = _values(X)
        batch = np.zeros((3, *self._moments[0].shape))
        for label in np.flatnonzero(np.bincount(labels)):
            rows = labels == label
            batch[:, label] = _moments(values[rows], weights[rows], complete)
        batch[:, -1] = _moments(values, np.ones(len(values)), complete)
        count = counted(self._moments[0], batch[0], sign)
        with np.errstate(divide="ignore", invalid="ignore"):  # Cells left empty are reset below.
            _, mean, squares = merge_moments(
                self._moments, (sign * batch[0], batch[1], sign * batch[2])
            )
        self._moments = count, np.where(count, mean, 0), np.where(count, np.maximum(squares, 0), 0)

    def _normals(self) -> tuple[Floats, Floats]:
        count, mean, squares = self._moments
        variance = squares / np.where(count, count, 1)
        added = self.var_smoothing * variance[-1].max()
        # A class that never had an attribute is taken to be like everyone in it.
        mean, variance = (np.where(count[:-1], each[:-1], each[-1]) for each in (mean, variance))
        variance = np.maximum(variance + added, self.min_variance)
        return mean, np.where(variance, variance, _POINT_VARIANCE)

    def _log_likelihood(self, X: Matrix) -> Floats:
        values, complete = _values(X)
        normals = list(zip(*self._normals(), strict=True))
        learned = (self._moments[0][-1] > 0).astype(np.float64)
        total = np.empty((len(normals), len(values)))
        step = max(_BLOCK // values.shape[1], 1)
        for start in range(0, len(values), step):
            block = values[start : start + step]
            for sums, (mean, variance) in zip(total, normals, strict=True):
                logs = log_density(block, mean, variance, np.log)
                if not complete:
                    logs[np.isnan(block)] = 0
                sums[start : start + step] = logs @ learned
        return total.T


def _values(X: Matrix) -> tuple[Floats, bool]:
    """The checked values, and whether none is missing."""
    values = as_dense(X).astype(np.float64, copy=False)
    complete = bool(values.min() >= -LARGEST_VALUE and values.max() <= LARGEST_VALUE)
    if not complete and (np.abs(values) > LARGEST_VALUE).any():
        raise ValueError(f"X holds a value beyond {LARGEST_VALUE:g}: rescale it, or use NaN")
    return values, complete


def _moments(values: Floats, weights: Floats, complete: bool) -> _Moments:
    if complete:
        count = np.full(values.shape[1], weights.sum())
    else:
        present = ~np.isnan(values)
        count, values = weights @ present, np.where(present, values, 0)
    mean = weights @ values / np.where(count, count, 1)
    gaps = values - mean
    if not complete:
        gaps *= present
    return count, mean, weights @ np.square(gaps, out=gaps)
