"""The baseline method `majority` of the tasks `complexity` and `template`: it ranks classes by their past frequency."""

from collections import Counter
from collections.abc import Iterable, Sequence
from functools import partial
from typing import override

from pyoxigraph import Literal, NamedNode

from kgstore.completion.fitted import Fitted
from kgstore.completion.prediction import Evidence, Prediction
from kgstore.completion.task import Method, Settings
from kgstore.completion.tickets.complexity_labels import add_label_metadata, derive_labels
from kgstore.completion.tickets.history import MIN_CALIBRATION_TICKETS, History
from kgstore.errors import NotTrainedError
from kgstore.readers.ticket import Ticket


class _MajorityMethod(Method[History, Ticket]):
    @override
    def rank(self, query: Ticket, top: int) -> Sequence[Prediction]:
        counts, iris = self.fitted.meta["counts"], self.fitted.meta.get("iris")
        total = sum(counts.values())
        return [
            Prediction(
                name,
                NamedNode(iris[name]) if iris else Literal(name),
                count / (total + 1),
                partial(Evidence, f"{count:,} of {total:,} past tickets had {name}."),
            )
            for name, count in list(counts.items())[:top]
        ]

    @staticmethod
    def _fit_counts(classes: Iterable[str | None]) -> Fitted:
        counts = Counter(filter(None, classes))
        return Fitted({}, {"counts": dict(counts.most_common())}, counts.total() >= MIN_CALIBRATION_TICKETS)


class MajorityComplexity(_MajorityMethod):
    """Predict the most frequent complexity classes, whatever the ticket says."""

    @classmethod
    @override
    def fit(cls, data: History, settings: Settings) -> Fitted:
        labels = derive_labels(data).require_trainable()
        fitted = cls._fit_counts(labels.classes)
        fitted.quality["about"] = []  # it has no features to report
        return add_label_metadata(fitted, data, labels)


class MajorityTemplate(_MajorityMethod):
    """Predict the most frequently used templates, whatever the ticket says."""

    @classmethod
    @override
    def fit(cls, data: History, settings: Settings) -> Fitted:
        iris = {template.name: template.iri for template in data.templates}
        fitted = cls._fit_counts(ticket.template for ticket in data.tickets if ticket.template in iris)
        if not fitted.meta["counts"]:
            raise NotTrainedError("The method majority needs stored tickets that have a template, and there are none.")
        fitted.meta["iris"] = iris
        return fitted
