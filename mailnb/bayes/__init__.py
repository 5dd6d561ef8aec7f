"""Naive Bayes on numpy alone."""
