"""Time the mailnb.bayes estimators beside scikit-learn's, at a usual size and at ten times it.

    python tests/benchmarks/estimators.py [--rows N]

The data are synthetic and seeded. Each figure is the best of five runs, in milliseconds.
"""

import argparse
import timeit

import numpy as np
from scipy import sparse
from sklearn import naive_bayes
from threadpoolctl import threadpool_limits

from mailnb import bayes

VOCABULARY, TOKENS_IN_A_ROW, SINGLE_EXAMPLES = 50_000, 100, 100


def data_sets(rows):
    chance = np.random.default_rng(0)
    columns = (VOCABULARY * chance.random(rows * TOKENS_IN_A_ROW) ** 3).astype(np.int32)
    places = np.arange(rows, dtype=np.int32).repeat(TOKENS_IN_A_ROW), columns
    text = sparse.csr_array((np.ones(len(columns), np.int64), places), (rows, VOCABULARY))
    counts = chance.poisson(0.5, (rows, 200))
    for name in "MultinomialNB", "BernoulliNB":
        yield name, f"sparse, {VOCABULARY} columns", text
        yield name, "dense, 200 columns", counts
    yield "CategoricalNB", "20 columns", chance.integers(8, size=(rows, 20))
    yield "GaussianNB", "57 columns", chance.normal(size=(rows, 57))


def milliseconds(estimator, X):
    y = np.arange(X.shape[0]) % 2
    model = estimator().fit(X, y)
    singles = [(X[row : row + 1], y[row : row + 1]) for row in range(SINGLE_EXAMPLES)]
    jobs = {
        "fit": lambda: estimator().fit(X, y),
        "predict_proba": lambda: model.predict_proba(X),
        f"{SINGLE_EXAMPLES} x predict": lambda: [model.predict(row) for row, _ in singles],
        f"{SINGLE_EXAMPLES} x partial_fit": lambda: [model.partial_fit(*one) for one in singles],
    }
    return {job: 1000 * min(timeit.repeat(run, number=1, repeat=5)) for job, run in jobs.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", type=int, default=10_000, help="the usual size")
    usual = parser.parse_args().rows
    print("| Estimator | Data | Rows | Work | mailnb, ms | scikit-learn, ms | Times faster |")
    print("|---|---|---|---|---|---|---|")
    for rows in usual, 10 * usual:
        for name, shape, X in data_sets(rows):
            theirs = milliseconds(getattr(naive_bayes, name), X)
            for job, ours in milliseconds(getattr(bayes, name), X).items():
                figures = f"{ours:.1f} | {theirs[job]:.1f} | {theirs[job] / ours:.1f}"
                print(f"| {name} | {shape} | {rows} | {job} | {figures} |", flush=True)


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
