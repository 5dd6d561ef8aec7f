"""Naive Bayes estimators on numpy alone, with scikit-learn's method names and default results.

They work in log space for any number of classes, and unlearn as well as learn. Bad input raises
ValueError and leaves the estimator as it was.
"""

from mailnb.bayes.categorical import CategoricalNB
from mailnb.bayes.gaussian import GaussianNB
from mailnb.bayes.mixed import MixedNB
from mailnb.bayes.selection import balanced_rows, balanced_weights, choose_alpha, stratified_folds
from mailnb.bayes.tokens import BernoulliNB, MultinomialNB

__all__ = [
    "BernoulliNB",
    "CategoricalNB",
    "GaussianNB",
    "MixedNB",
    "MultinomialNB",
    "balanced_rows",
    "balanced_weights",
    "choose_alpha",
    "stratified_folds",
]
