"""What every estimator shares: learning and unlearning, priors, predictions and abstention.

A call that raises (always ValueError for bad input) leaves the estimator as it was.
"""

import copy
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from mailnb.bayes.arrays import (
    Indices,
    Matrix,
    as_amounts,
    as_labels,
    as_matrix,
    as_weights,
    check_parameter,
    counted,
    is_number,
)
from mailnb.bayes.formulas import Floats


class Estimator(ABC):
    """A subclass supplies the counts and the likelihood. It replaces its arrays and never
    writes into them, so a shallow copy is a draft that can be thrown away on an error."""

    classes_: NDArray[Any]
    class_count_: Floats
    n_features_in_: int

    def fit(
        self,
        X: Matrix,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        classes: ArrayLike | None = None,
    ) -> Self:
        """Learn afresh. `classes` declares the labels, if `y` does not hold them all."""
        X = as_matrix(X)
        draft = copy.copy(self)
        labels = as_labels(y, X.shape[0]) if classes is None else as_labels(classes, name="classes")
        draft._begin(np.unique(labels), X.shape[1])
        self.__dict__ = draft._change(X, y, sample_weight, 1).__dict__
        return self

    def partial_fit(
        self,
        X: Matrix,
        y: ArrayLike,
        classes: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> Self:
        """Learn more. The first call fixes the classes: `classes`, or else those in `y`."""
        if not hasattr(self, "classes_"):
            return self.fit(X, y, sample_weight, classes=classes)
        known = self.classes_.tolist()
        if classes is not None and set(as_labels(classes, name="classes").tolist()) != set(known):
            raise ValueError(f"classes are already {known}: call fit to change them")
        return self._change(X, y, sample_weight, 1)

    def unlearn(self, X: Matrix, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Take out examples that were learned with these labels and weights."""
        return self._change(X, y, sample_weight, -1)

    def predict_joint_log_proba(self, X: Matrix) -> Floats:
        """log P(x, class), with a row for each example and a column for each of `classes_`."""
        return self._log_likelihood(self._checked(X)) + self.class_log_prior_

    def predict_log_proba(self, X: Matrix) -> Floats:
        # Numpy reduces short rows slowly, so the classes go down the first axis.
        logs = np.ascontiguousarray(self.predict_joint_log_proba(X).T)
        logs -= logs.max(axis=0)
        logs -= np.log(np.exp(logs).sum(axis=0))
        return logs.T

    def predict_proba(self, X: Matrix) -> Floats:
        return np.exp(self.predict_log_proba(X))

    def predict(self, X: Matrix) -> NDArray[Any]:
        best = self.predict_joint_log_proba(X).argmax(axis=1)
        labels: NDArray[Any] = self.classes_[best]
        return labels

    def predict_or_abstain(
        self, X: Matrix, margin: float, scale: Literal["posterior", "joint", "log"] = "posterior"
    ) -> NDArray[np.object_]:
        """Like `predict`, but None where the two best classes differ by less than `margin`.

        The difference is in P(class | x), in P(x, class), or in their logarithm (log-odds).
        """
        if scale not in ("posterior", "joint", "log"):
            raise ValueError(f"scale must be 'posterior', 'joint' or 'log', not {scale!r}")
        check_parameter("margin", margin)
        logs = self.predict_joint_log_proba(X) if scale == "joint" else self.predict_log_proba(X)
        answers: NDArray[np.object_] = self.classes_[logs.argmax(axis=1)].astype(object)
        if len(self.classes_) > 1:
            leaders = np.sort(logs, axis=1)[:, -2:]
            second, best = (leaders if scale == "log" else np.exp(leaders)).T
            answers[best - second < margin] = None
        return answers

    def score(self, X: Matrix, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """The share of examples predicted rightly."""
        predicted = self.predict(X)
        right = predicted == as_labels(y, len(predicted))
        if not (weights := as_weights(sample_weight, len(right))).any():
            raise ValueError("sample_weight is 0 for every example")
        return float(np.average(right, weights=weights))

    @property
    @abstractmethod
    def class_log_prior_(self) -> Floats: ...

    @abstractmethod
    def _start(self) -> None:
        """Check the parameters and make empty counts, now that classes and width are known."""

    @abstractmethod
    def _count(self, X: Matrix, labels: Indices, weights: Floats, sign: int) -> None:
        """Add or remove examples, whose labels are positions in `classes_`."""

    @abstractmethod
    def _log_likelihood(self, X: Matrix) -> Floats:
        """log P(x | class)."""

    def _begin(self, classes: NDArray[Any], width: int) -> None:
        self.classes_ = classes
        self.class_count_ = np.zeros(len(classes))
        self.n_features_in_ = width
        self._start()

    def _change(self, X: Matrix, y: ArrayLike, sample_weight: ArrayLike | None, sign: int) -> Self:
        X = self._checked(X)
        labels = self._positions(as_labels(y, X.shape[0]))
        weights = as_weights(sample_weight, len(labels))
        draft = copy.copy(self)
        change = np.bincount(labels, weights, len(self.classes_)).astype(np.float64)
        draft.class_count_ = counted(self.class_count_, change, sign)
        draft._count(X, labels, weights, sign)
        self.__dict__ = draft.__dict__
        return self

    def _checked(self, X: Matrix) -> Matrix:
        if not hasattr(self, "classes_"):
            raise ValueError("nothing is learned yet: call fit or partial_fit first")
        X = as_matrix(X)
        if X.shape[1] != self.n_features_in_:
            raise ValueError(f"X has {X.shape[1]} columns, but {self.n_features_in_} were learned")
        return X

    def _positions(self, labels: NDArray[Any]) -> Indices:
        try:
            positions = np.minimum(np.searchsorted(self.classes_, labels), len(self.classes_) - 1)
        except TypeError:  # Strings beside numbers: none of them is known.
            positions = np.zeros(len(labels), np.intp)
        if (unknown := self.classes_[positions] != labels).any():
            raise ValueError(
                f"label {labels[unknown].tolist()[0]!r} is not one of {self.classes_.tolist()}: "
                "declare every label with classes= in the first call"
            )
        return positions

    def _log_prior(self, given: ArrayLike | None, learned: Floats | None) -> Floats:
        """The prior that was given, else the one in proportion to `learned`, else a uniform one."""
        shares = np.ones(len(self.classes_))
        if given is not None:
            fault = f"the prior must list a probability for each of {len(shares)} classes, in order"
            if not (prior := as_amounts(given, len(shares), fault)).any():
                raise ValueError(fault)
        else:
            shares = learned if learned is not None and learned.any() else shares
            prior = shares / shares.sum()
        with np.errstate(divide="ignore"):  # A class with no examples is impossible: -inf.
            return np.log(prior)


@dataclass(eq=False, kw_only=True)
class SmoothedEstimator(Estimator):
    """An estimator of counted outcomes.

    alpha: added to every count (1 is Laplace's rule), or a mapping from each class to its own.
    fit_prior: False makes the prior uniform. class_prior: the prior, in the order of `classes_`.
    smooth_prior: add `alpha` to the classes' counts too, so that one with no examples is possible.
    """

    alpha: float | Mapping[Any, float] = 1.0
    fit_prior: bool = True
    class_prior: ArrayLike | None = None
    smooth_prior: bool = False

    @property
    def class_log_prior_(self) -> Floats:
        shares = self.class_count_ + (self._alphas[:, 0] if self.smooth_prior else 0)
        return self._log_prior(self.class_prior, shares if self.fit_prior else None)

    def _start(self) -> None:
        classes = self.classes_.tolist()
        given = self.alpha
        alphas = [given.get(label) if isinstance(given, Mapping) else given for label in classes]
        if not all(is_number(alpha) and alpha > 0 for alpha in alphas):
            raise ValueError(
                f"alpha must be a number above 0, or map each of {classes} to one, "
                f"not {self.alpha!r}"
            )
        self._alphas: Floats = np.array(alphas, np.float64)[:, None]
        self._log_prior(self.class_prior, None)
