import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mailnb.bayes import BernoulliNB, MultinomialNB
from mailnb.model.textbook import Textbook

SLOTS = 12
KINDS = {"multinomial": MultinomialNB, "bernoulli": BernoulliNB}
tokens = st.sets(st.integers(0, SLOTS - 1)).map(sorted)


def log_odds(textbook, counts, messages, slots):
    return textbook.baseline(*messages) + textbook.token_ratios(counts[slots], *messages).sum()


@pytest.mark.parametrize("kind", KINDS)
@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.lists(st.tuples(tokens, st.booleans(), st.booleans()), min_size=1), tokens)
def test_equals_the_estimator_through_any_lessons_and_undoing(kind, lessons, query):
    counts, messages = np.zeros((SLOTS, 4), np.float32)[:, :2], [0, 0]
    textbook = Textbook(kind, 0.3, counts)
    estimator = KINDS[kind](alpha=0.3, binarize=0, min_count=1, smooth_prior=True)
    steps = [(slots, spam, 1) for slots, spam, _ in lessons]
    steps += [(slots, spam, -1) for slots, spam, undone in lessons if undone]
    for slots, spam, sign in steps:
        textbook.update(counts[slots], spam, sign)
        counts[slots, int(spam)] += sign
        messages[spam] += sign
        row = [np.isin(range(SLOTS), slots)]
        if sign > 0:
            estimator.partial_fit(row, [spam], classes=[False, True])
        else:
            estimator.unlearn(row, [spam])
        [[as_ham, as_spam]] = estimator.predict_joint_log_proba([np.isin(range(SLOTS), query)])
        for model in textbook, Textbook(kind, 0.3, counts):
            assert log_odds(model, counts, messages, query) == pytest.approx(as_spam - as_ham)


@pytest.mark.parametrize("kind", KINDS)
def test_an_empty_table_has_no_opinion(kind):
    counts = np.zeros((SLOTS, 2), np.float32)
    assert log_odds(Textbook(kind, 1, counts), counts, [0, 0], [1, 2]) == 0


def test_counts_ahead_of_the_number_of_messages_stay_finite():
    counts = np.array([[5, 0], [1, 3]], np.float32)
    assert np.isfinite(log_odds(Textbook("bernoulli", 0.1, counts), counts, [4, 2], [0, 1]))
