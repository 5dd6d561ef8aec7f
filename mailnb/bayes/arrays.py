"""Checking the arrays given to the estimators. Each fault is a ValueError that names it."""

from collections.abc import Iterator
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from mailnb.bayes.formulas import Floats

# A 2-D array, or one of scipy's sparse matrices, used through its methods and never imported.
Matrix: TypeAlias = Any
Indices: TypeAlias = NDArray[np.intp]

# Fractional weights do not cancel exactly. What is left below this share of a count is rounding.
_ROUNDING = 1e-12
# Values in a block of rows: few enough that it and its temporaries stay in the processor's cache.
_BLOCK = 2**16


def is_sparse(X: Matrix) -> bool:
    return hasattr(X, "tocsr")


def as_matrix(X: Matrix) -> Matrix:
    """`X` as a numeric matrix with one row for each example. None becomes NaN."""
    X = X.tocsr() if is_sparse(X) else np.asarray(X)
    if X.ndim != 2 or 0 in X.shape:
        raise ValueError(f"X must have a row for each example and a column or more, not {X.shape}")
    if X.dtype.kind in "biuf":
        return X
    try:
        return X.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"X must hold numbers; give categories as 0, 1, 2...: {error}") from None


def as_dense(X: Matrix) -> NDArray[Any]:
    dense: NDArray[Any] = X.toarray() if is_sparse(X) else X
    return dense


def row_blocks(rows: int, width: float, least: int = 0) -> Iterator[slice]:
    """Slices that cover `rows` rows of `width` values, each with about `least` values or more."""
    step = int(max(_BLOCK, least) / max(width, 1)) + 1
    return (slice(start, start + step) for start in range(0, rows, step))


def as_labels(y: ArrayLike, rows: int) -> NDArray[Any]:
    labels = np.asarray(y)
    if labels.shape != (rows,):
        raise ValueError(f"y must have one label for each of {rows} rows, not shape {labels.shape}")
    if labels.dtype.kind == "f" and np.isnan(labels).any():
        raise ValueError("y holds NaN: leave out the rows that have no label")
    return labels


def as_weights(sample_weight: ArrayLike | None, rows: int) -> Floats:
    if sample_weight is None:
        return np.ones(rows)
    weights = np.asarray(sample_weight, np.float64)
    if weights.shape != (rows,) or not (np.isfinite(weights) & (weights >= 0)).all():
        raise ValueError(f"sample_weight must be {rows} finite numbers, none below 0")
    return weights


def counted(counts: Floats, change: Floats, sign: int) -> Floats:
    """`counts` with `change` added or taken away; refuses to take away what is not there."""
    if sign > 0:
        return counts + change
    left = counts - change
    left[np.abs(left) <= _ROUNDING * np.maximum(counts, 1)] = 0
    if left.min(initial=0) < 0:
        raise ValueError("cannot unlearn these examples: they were not learned with these labels")
    return left
