"""The estimator for numeric attributes. NaN or None is missing, and left out of the product."""

from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from mailnb.bayes.arrays import Indices, Matrix, as_dense, check_parameter, counted, row_blocks
from mailnb.bayes.estimator import Estimator
from mailnb.bayes.formulas import Floats, log_density, merge_moments

# Well below where a sum of squares would overflow.
LARGEST_VALUE = 1e100
# The variance when the data are constant and so give no scale for a floor.
_POINT_VARIANCE = 1e-9

# Three tables, stacked: counts, means, and sums of squared deviations from those means.
_Moments: TypeAlias = Floats
_Missing: TypeAlias = NDArray[np.bool_] | None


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
        check_parameter("var_smoothing", self.var_smoothing)
        check_parameter("min_variance", self.min_variance)
        self._log_prior(self.priors, None)
        # A row for each class, and a last one for all examples together, unweighted.
        self._moments: _Moments = np.zeros((3, len(self.classes_) + 1, self.n_features_in_))

    def _count(self, X: Matrix, labels: Indices, weights: Floats, sign: int) -> None:
        X = as_dense(X)
        batch = np.zeros_like(self._moments)
        for label in np.flatnonzero(np.bincount(labels)):
            members = np.flatnonzero(labels == label)
            both = np.array([label, -1])
            shares = np.array([weights[members], np.ones(len(members))])
            for rows in row_blocks(len(members), X.shape[1]):
                block = _moments(X[members[rows]], shares[:, rows])
                batch[:, both] = _merged(batch[:, both], block, 1)
        self._moments = _merged(self._moments, batch, sign)

    def _normals(self) -> tuple[Floats, Floats]:
        count, mean, squares = self._moments
        variance = squares / np.where(count, count, 1)
        variance[variance <= np.square(np.spacing(mean) / 1e4)] = 0  # Constant, but for rounding.
        added = self.var_smoothing * variance[-1].max()
        # A class that never had an attribute is taken to be like everyone in it.
        mean, variance = (np.where(count[:-1], each[:-1], each[-1]) for each in (mean, variance))
        variance = np.maximum(variance + added, self.min_variance)
        return mean, np.where(variance, variance, _POINT_VARIANCE)

    def _log_likelihood(self, X: Matrix) -> Floats:
        X = as_dense(X)
        means, variances = self._normals()
        learned = self._moments[0][-1] > 0
        total = np.empty((len(means), len(X)))
        with np.errstate(over="ignore", invalid="ignore"):
            # A log-density is a parabola about the mean, so a row's sum is one product.
            peaks = log_density(means, means, variances, np.log) * learned
            bends = -0.5 / variances * learned
            for rows in row_blocks(*X.shape):
                values, missing = _values(X[rows])
                for sums, mean, bend in zip(total, means, bends, strict=True):
                    gaps = _gaps(values, mean, missing)
                    sums[rows] = np.square(gaps, out=gaps) @ bend
                if missing is not None:
                    total[:, rows] -= peaks @ missing.T
            total += peaks.sum(axis=1, keepdims=True)
        if not np.isfinite(total).all():
            raise ValueError("X lies too many deviations from a mean to score: raise min_variance")
        return total.T


def _values(X: Matrix) -> tuple[Floats, _Missing]:
    """The checked values, with 0 for the missing ones, and where those are."""
    values = X.astype(np.float64, copy=False)
    with np.errstate(over="ignore"):
        if np.vdot(values, values) <= LARGEST_VALUE**2:  # One pass rules out NaN as well.
            return values, None
    if (np.abs(values) > LARGEST_VALUE).any():
        raise ValueError(f"X holds a value beyond {LARGEST_VALUE:g}: rescale it, or use NaN")
    missing = np.isnan(values)
    return np.where(missing, 0, values), missing


def _gaps(values: Floats, centre: Floats, missing: _Missing) -> Floats:
    gaps = values - centre
    if missing is not None:
        gaps *= ~missing
    return gaps


def _moments(X: Matrix, weights: Floats) -> _Moments:
    """The moments of `X` under each row of `weights`."""
    values, missing = _values(X)
    count = weights.sum(axis=1, keepdims=True) if missing is None else weights @ ~missing
    divisor = np.where(count, count, 1)
    # Gaps are taken from the first mean that exists, and `drift` leads from there to each mean.
    # It also takes out that mean's rounding, which would pass for spread in a constant column.
    rough = weights @ values / divisor
    centre = np.where(count[0], rough[0], rough[1])
    gaps = _gaps(values, centre, missing)
    drift = weights @ gaps / divisor
    squares = weights @ np.square(gaps, out=gaps) - count * drift * drift
    return np.array([np.broadcast_to(count, drift.shape), centre + drift, squares])


def _merged(moments: _Moments, other: _Moments, sign: int) -> _Moments:
    """`moments` with the examples of `other` added or taken out."""
    count = counted(moments[0], other[0], sign)
    with np.errstate(divide="ignore", invalid="ignore"):  # Cells left empty are reset below.
        _, mean, squares = merge_moments(
            (moments[0], moments[1], moments[2]), (sign * other[0], other[1], sign * other[2])
        )
    return np.where(count, [count, mean, np.maximum(squares, 0)], 0)
