"""The types that the methods of `KGStore` return. Each is defined by the module that produces it.

A `TypedDict` is a plain dict at run time, with the keys that `--format json` prints. The others are dataclasses.
"""

lazy from kgstore.completion.evaluation import EvaluationRecord
lazy from kgstore.completion.prediction import Answer
lazy from kgstore.facts.remove import Removal
lazy from kgstore.jobs.discover import DiscoveredModel
lazy from kgstore.jobs.overview import HistoryEntry, StoreInfo
lazy from kgstore.jobs.update import UpdateResult
lazy from kgstore.loading.summary import LoadSummary
lazy from kgstore.mapping.joins.listing import JoinRecord
lazy from kgstore.predictions.review_queue import DecisionRecord, PendingPrediction
lazy from kgstore.predictions.stored_predictions import StoredPredictionRecord
lazy from kgstore.predictions.training import TaskOutcome
lazy from kgstore.predictions.triage import TriageAnswer
lazy from kgstore.validation import ValidationReport
lazy from kgstore.validation.entailment.explanation import EntailmentRecord

__all__ = [
    "Answer",
    "DecisionRecord",
    "DiscoveredModel",
    "EntailmentRecord",
    "EvaluationRecord",
    "HistoryEntry",
    "JoinRecord",
    "LoadSummary",
    "PendingPrediction",
    "Removal",
    "StoreInfo",
    "StoredPredictionRecord",
    "TaskOutcome",
    "TriageAnswer",
    "UpdateResult",
    "ValidationReport",
]
