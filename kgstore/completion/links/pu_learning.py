"""The probability that an absent triple is missing rather than false, from counts alone.

This is learning from positive and unlabelled examples (Elkan and Noto, 2008). An *expectation* says that each of a
group of similar entities has some value. If a share e of the group are true exceptions, and true triples are missing
at random at the rate m, an absent value is missing with the probability (1 - e) m / (1 - (1 - e)(1 - m)). The counts
of one group cannot separate e from m, so both are integrated out of a hierarchical model. Many expectations have no
exceptions, and therefore fail at the same rate m. A predicate has the graph's rate or one of its own, and so may one
kind of subject.
"""

from collections import Counter
from collections.abc import Sequence
from enum import Enum
from typing import NamedTuple

import numpy as np
lazy from scipy.special import logsumexp, softmax

from kgstore.ml.logistic import logit, sigmoid

MAX_POOLING_FACTOR = 2.0  # see `pool_probabilities`

_MAX_SAMPLE_SIZE = 1000  # larger counts are scaled down, because triples are never missing exactly at random
_MAX_INDEPENDENT_GROUPS = 10  # of one relation and type; more of them mostly repeat the same entities
_COMPLETE_GRAPH_PRIOR = 0.25
_PREDICATE_SPECIFIC_PRIOR = 0.2
_MAX_SHARED_RATE = 0.35  # several kinds that all lack a predicate more often suggest that it is optional
_OUTLIER_LIKELIHOOD = 0.03  # of a rule that was selected from many, and fails less often than m by chance
_OUTLIER_DECAY_SIZE = 200  # chance matters less in a larger group
_GROUP_WEIGHT = 0.6  # below 1, because the best of many rules looks stronger than it is
_MIN_SLOT_PRIOR = 0.2  # the probability of a group already allows for a graph in which next to nothing is missing


def _normalize(weights: np.ndarray) -> np.ndarray:
    return weights / weights.sum()


_RATES = np.append(1e-7, np.geomspace(5e-4, 0.7, 120))  # the grid of m
_KIND_RATE_PRIOR = _normalize(_RATES * (1 - _RATES) ** 4)  # Beta(1, 5)
_SHARED_RATE_PRIOR = _normalize(_KIND_RATE_PRIOR * np.where(_RATES <= _MAX_SHARED_RATE, 1, 1e-100))
_GRAPH_RATE_PRIOR = np.append(_COMPLETE_GRAPH_PRIOR, (1 - _COMPLETE_GRAPH_PRIOR) * _normalize(_SHARED_RATE_PRIOR[1:]))
_EXCEPTION_SHARES = sigmoid(np.linspace(-6.5, 7.0, 70))  # the grid of e
# Half of the prior is uniform, and half is log-uniform: patterns with a few exceptions are common.
_EXCEPTION_PRIOR = (_normalize(_EXCEPTION_SHARES * (1 - _EXCEPTION_SHARES)) + _normalize(1 - _EXCEPTION_SHARES)) / 2


class ExpectationType(Enum):
    """What is expected. A value has the priors of: no exceptions, the same with a rate of its own, and exceptions."""

    ONE_VALUE = (0.45, 0.45, 0.1)  # any one value of a predicate, like a cell of a table
    SOME_VALUE = (0.5, 0.0, 0.5)  # any value of a predicate that has several for each entity
    FLAG = (0.3, 0.0, 0.7)  # one fixed value, whose absence is the usual way to state "no"
    PATH = (0.6, 0.0, 0.4)  # the end of a path, as for an inverse property


class Expectation(NamedTuple):
    """How often an expectation holds in one group of entities."""

    relation: int
    type: ExpectationType
    stored_count: float
    absent_count: float
    informs_rate: bool  # false if it repeats the counts of another expectation, or may fail less often than m


class MissingEstimate(NamedTuple):
    """The result of `estimate_missing`."""

    probabilities: np.ndarray  # for each expectation: that a value which it expects in vain is a missing triple
    rates: np.ndarray  # for each relation: the posterior mean of m


def estimate_missing(expectations: Sequence[Expectation], relation_count: int) -> MissingEstimate:
    """Infer the missing rates of `relation_count` relations, and what the failures of `expectations` mean."""
    keys = [(item.type, item.stored_count, item.absent_count) for item in expectations]
    curves = {key: _compute_curves(*key) for key in set(keys)}
    log_likelihoods = np.zeros((relation_count, len(_RATES)))
    group_counts = Counter((item.relation, item.type) for item in expectations if item.informs_rate)
    for item, key in zip(expectations, keys, strict=True):
        if item.informs_rate:
            weight = min(1.0, _MAX_INDEPENDENT_GROUPS / group_counts[item.relation, item.type])
            log_likelihoods[item.relation] += weight * curves[key][0]
    specific_rate = np.log(_PREDICATE_SPECIFIC_PRIOR * _SHARED_RATE_PRIOR)
    messages = np.logaddexp(  # each relation's likelihood of the graph's rate
        np.log(1 - _PREDICATE_SPECIFIC_PRIOR) + log_likelihoods,
        logsumexp(log_likelihoods + specific_rate, axis=1, keepdims=True),
    )
    graph_rates = softmax(np.log(_GRAPH_RATE_PRIOR) + messages.sum(axis=0) - messages, axis=1)  # by the other relations
    priors = (1 - _PREDICATE_SPECIFIC_PRIOR) * graph_rates + np.exp(specific_rate)
    posteriors = softmax(np.log(priors) + log_likelihoods, axis=1)
    probabilities = [posteriors[item.relation] @ curves[key][1] for item, key in zip(expectations, keys, strict=True)]
    return MissingEstimate(np.array(probabilities), posteriors @ _RATES)


def pool_probabilities(group_probabilities: np.ndarray, confidences: np.ndarray, slot_prior: float) -> np.ndarray:
    """Combine the probability of each absent triple's group with a method's confidence in that triple.

    This is a logarithmic opinion pool. `confidences` assume that their slot lacks a value, which has the probability
    `slot_prior`. They can at most double the probability of a group in which little is missing.
    """
    log_odds = (
        _GROUP_WEIGHT * logit(group_probabilities) + logit(confidences) + np.log(max(slot_prior, _MIN_SLOT_PRIOR))
    )
    return np.minimum(sigmoid(log_odds), MAX_POOLING_FACTOR * group_probabilities)


def _compute_curves(expectation_type: ExpectationType, stored_count: float, absent_count: float) -> np.ndarray:
    """Return, for each of `_RATES`, the log-likelihood of the counts and the probability that a value is missing."""
    scale = min(1.0, _MAX_SAMPLE_SIZE / max(stored_count + absent_count, 1))

    def compute_log_likelihoods(stored_shares: np.ndarray) -> np.ndarray:
        return scale * (stored_count * np.log(stored_shares) + absent_count * np.log1p(-stored_shares))

    stored_shares = np.outer(1 - _RATES, 1 - _EXCEPTION_SHARES)
    without_exceptions, with_exceptions = map(compute_log_likelihoods, (1 - _RATES, stored_shares))
    peak = max(without_exceptions.max(), with_exceptions.max())
    without_exceptions, with_exceptions = np.exp(without_exceptions - peak), np.exp(with_exceptions - peak) + 1e-200
    shared_prior, specific_prior, exception_prior = expectation_type.value
    strict = shared_prior * without_exceptions + specific_prior * (without_exceptions @ _KIND_RATE_PRIOR)
    likelihoods = strict + exception_prior * (with_exceptions @ _EXCEPTION_PRIOR)
    missing_shares = np.outer(_RATES, 1 - _EXCEPTION_SHARES) / (1 - stored_shares)
    probabilities = (strict + exception_prior * ((with_exceptions * missing_shares) @ _EXCEPTION_PRIOR)) / likelihoods
    outlier_share = _OUTLIER_LIKELIHOOD ** (1 + scale * (stored_count + absent_count) / _OUTLIER_DECAY_SIZE)
    outlier = outlier_share * (with_exceptions[0] @ _EXCEPTION_PRIOR)
    return np.array([np.log(likelihoods + outlier), probabilities])
