"""Two methods that rank values by their frequency in the training data."""

from collections import Counter
from functools import partial

from pyoxigraph import Literal, NamedNode

from kgstore.completion.fitted import Fitted
from kgstore.completion.prediction import Evidence, Prediction
from kgstore.completion.task import Method


class MostFrequentActivity(Method):
    """A method for the built-in task `next-event`."""

    @classmethod
    def fit(cls, data, settings):
        counts = Counter(event.activity for case in data.cases for event in case.events)
        return Fitted({}, {"counts": counts.most_common()})

    def rank(self, query, top):
        return _rank_by_count(self.fitted.meta["counts"], Literal)[:top]


class MostFrequentOwner(Method):
    """The method of this plug-in's task `owner`."""

    @classmethod
    def fit(cls, data, settings):
        counts = Counter(data.values()).most_common()
        return Fitted({}, {"counts": [(owner, count) for owner, count in counts if count >= settings["min_assets"]]})

    def rank(self, query, top):
        return _rank_by_count(self.fitted.meta["counts"], NamedNode)[:top]


def _rank_by_count(counts, term_type):
    total = sum(count for _, count in counts)
    return [
        Prediction(value, term_type(value), count / total, partial(Evidence, f"It occurs {count} of {total} times."))
        for value, count in counts
    ]
