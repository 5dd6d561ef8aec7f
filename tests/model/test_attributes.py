import json
import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mailnb.bayes import CategoricalNB, GaussianNB
from mailnb.model.attributes import STRONGEST_NUMBER, VARIANCE_FLOOR, Attributes

values = st.dictionaries(st.sampled_from("abc"), st.sampled_from("xyz") | st.floats())
lessons = st.lists(st.tuples(values, st.booleans()), max_size=8)


def taught(lessons):
    attributes = Attributes()
    for values, spam in lessons:
        attributes.add(values, spam, 1)
    return attributes


def log_ratios(estimator, column):
    as_ham, as_spam = estimator.predict_joint_log_proba(np.array(column)[:, None]).T
    return pytest.approx(as_spam - as_ham, rel=1e-3)


def test_strings_equal_the_categorical_estimator():
    codes, labels = [0, 0, 1, 2, 1, 1, 2], [False] * 4 + [True] * 3
    attributes = taught(({"a": str(c)}, spam) for c, spam in zip(codes, labels, strict=True))
    attributes.add({"other": "0"}, True, 1)
    estimator = CategoricalNB(min_categories=4, fit_prior=False).fit(np.c_[codes], labels)
    found = [attributes.ratios({"a": str(code)})["a"] for code in range(4)]
    assert found == log_ratios(estimator, range(4))


def test_numbers_approach_the_gaussian_estimator_on_the_asinh_scale():
    labels = np.arange(20_000) % 2 == 1
    scaled = np.random.default_rng(0).normal(5 + labels, 1 + labels)
    attributes = taught(
        ({"size": math.sinh(x)}, spam) for x, spam in zip(scaled, labels.tolist(), strict=True)
    )
    estimator = GaussianNB(min_variance=VARIANCE_FLOOR).fit(scaled[:, None], labels)
    found = [attributes.ratios({"size": math.sinh(x)})["size"] for x in (2, 5, 8)]
    assert found == log_ratios(estimator, [2, 5, 8])


def test_no_opinion_until_both_classes_are_seen_or_on_a_constant():
    message = {"a": "x", "b": 2.0}
    assert taught([]).ratios(message) == {"a": 0, "b": 0}
    assert taught([(message, True)] * 5).ratios(message) == {"a": 0, "b": 0}
    assert taught([(message, True)] * 5 + [(message, False)]).ratios({"b": 99.0}) == {"b": 0}


def test_one_wild_number_cannot_decide():
    attributes = taught([({"n": 1.0}, True), ({"n": 1.1}, False)] * 50)
    assert attributes.ratios({"n": 1e300}) == {"n": -STRONGEST_NUMBER}


@settings(derandomize=True, deadline=None)
@given(lessons, values)
def test_any_values_give_finite_ratios_that_survive_json(lessons, query):
    attributes = taught(lessons)
    ratios = attributes.ratios(query)
    assert ratios.keys() == query.keys()
    assert all(map(math.isfinite, ratios.values()))
    state = json.loads(json.dumps(attributes.state(), allow_nan=False))
    assert Attributes(state).ratios(query) == ratios


@settings(derandomize=True, deadline=None)
@given(lessons, lessons)
def test_undoing_restores_counts_exactly_and_moments_to_rounding(kept, undone):
    expected, attributes = taught(kept).state(), taught(undone + kept)
    for values, spam in undone:
        attributes.add(values, spam, -1)
    state = attributes.state()
    assert state["categories"] == expected["categories"]
    assert state["numbers"].keys() == expected["numbers"].keys()
    for name, pair in expected["numbers"].items():
        np.testing.assert_allclose(state["numbers"][name], pair, atol=1e-8)
