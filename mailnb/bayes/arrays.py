"""Checking what is given to the estimators. Each fault is a ValueError that names it."""

import math
from collections.abc import Iterator
from contextlib import suppress
from numbers import Real
from typing import Any, TypeAlias, TypeGuard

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
    try:
        X = X.tocsr() if is_sparse(X) else np.asarray(X)
    except ValueError:
        raise ValueError("X must have rows of one length") from None
    if X.ndim != 2 or 0 in X.shape:
        raise ValueError(f"X must have a row for each example and a column or more, not {X.shape}")
    if X.dtype.kind in "biuf":
        return X
    if X.dtype.kind in "OSU":
        with suppress(TypeError, ValueError):
            return X.astype(np.float64)
    raise ValueError("X must hold real numbers; give categories as 0, 1, 2...")


def as_dense(X: Matrix) -> NDArray[Any]:
    dense: NDArray[Any] = X.toarray() if is_sparse(X) else X
    return dense


def row_blocks(rows: int, width: float, least: int = 0) -> Iterator[slice]:
    """Slices that cover `rows` rows of `width` values, each with about `least` values or more."""
    step = int(max(_BLOCK, least) / max(width, 1)) + 1
    return (slice(start, start + step) for start in range(0, rows, step))


def as_labels(y: ArrayLike, rows: int | None = None, name: str = "y") -> NDArray[Any]:
    """Labels that can be sorted: one for each of `rows`, or else any number but none."""
    labels = np.asarray(y)
    if rows is not None and labels.shape != (rows,):
        raise ValueError(f"y must have one label for each of {rows} rows, not shape {labels.shape}")
    if labels.ndim != 1 or not labels.size:
        raise ValueError(f"{name} must be a list of labels, and not empty")
    if labels.dtype.kind == "f":
        sound = not np.isnan(labels).any()
    elif labels.dtype.kind == "O" or (labels.dtype.kind == "U" and labels is not y):
        # Numpy turns a number or NaN among strings into a string, so look at what was given.
        given = np.asarray(y, object).tolist()
        sound = all(isinstance(label, str) for label in given) or all(map(is_number, given))
    else:
        sound = True
    if not sound:
        raise ValueError(f"{name} must be all strings or all numbers, without NaN or None")
    return labels


def is_number(value: object) -> TypeGuard[float]:
    return isinstance(value, Real) and math.isfinite(value)


def as_amounts(given: object, size: int, fault: str) -> Floats:
    """`size` numbers, none below 0, with a finite sum. Anything else raises `fault`."""
    with suppress(TypeError, ValueError), np.errstate(over="ignore", invalid="ignore"):
        amounts = np.asarray(given, np.float64)
        if amounts.shape == (size,) and amounts.min() >= 0 and amounts.sum() < np.inf:
            return amounts
    raise ValueError(fault)


def as_weights(sample_weight: ArrayLike | None, rows: int) -> Floats:
    if sample_weight is None:
        return np.ones(rows)
    fault = f"sample_weight must be {rows} numbers, none below 0, with a finite sum"
    return as_amounts(sample_weight, rows, fault)


def check_parameter(name: str, value: object, least: int = 0, *, whole: bool = False) -> None:
    if not (is_number(value) and value >= least and not (whole and value % 1)):
        kind = "whole" if whole else "finite"
        raise ValueError(f"{name} must be a {kind} number, {least} or more, not {value!r}")


def counted(counts: Floats, change: Floats, sign: int) -> Floats:
    """`counts` with `change` added or taken away; refuses to take away what is not there."""
    if sign > 0:
        return counts + change
    left = counts - change
    left[np.abs(left) <= _ROUNDING * np.maximum(counts, 1)] = 0
    if left.min(initial=0) < 0:
        raise ValueError("cannot unlearn these examples: they were not learned with these labels")
    return left
