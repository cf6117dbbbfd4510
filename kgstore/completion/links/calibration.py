"""Calibration of a link method on out-of-fold predictions.

A *fold model* is the same method, fitted without the triples that a fold holds out. Its rankings for those triples
train the
`ConfidenceModel`.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple, Self

import numpy as np

from kgstore.completion.fitted import Fitted
from kgstore.completion.links import layout
from kgstore.completion.links.confidence import ConfidenceModel
from kgstore.completion.links.data import LinkData
from kgstore.completion.links.entity_index import EntityIndex
from kgstore.completion.links.gaps import GapTable
from kgstore.completion.links.holdout import HoldoutQuery
from kgstore.completion.links.identity import fit_identity_model
from kgstore.completion.links.method import LinkMethod
from kgstore.ml.arrays import Arrays
from kgstore.text.messages import format_truncated_list


class ValidationFold(NamedTuple):
    """A fold model, and the queries for the triples that it was fitted without."""

    arrays: Arrays  # of the fold model
    queries: list[HoldoutQuery]  # for all held-out triples, in random order
    calibration_count: int  # the number of leading queries that were not used for training

    def add_arrays(self, arrays: Arrays) -> Self:
        """Return a copy whose model also has `arrays`, such as weights that were learned across all folds."""
        return self._replace(arrays=self.arrays | arrays)


def calibrate_link_model(
    method_class: type[LinkMethod],
    data: LinkData,
    arrays: Arrays,
    folds: Sequence[ValidationFold],
    meta: Mapping[str, object] | None = None,
) -> Fitted:
    """Calibrate `method_class` on `folds`, and return the fitted model.

    `arrays` are those of the model that was fitted on all of `data`. `meta` is further JSON to store with it.
    """
    fold_models = (method_class(Fitted(fold.arrays)) for fold in folds)
    rankings, baseline_hits = [], []
    for fold, fold_model in zip(folds, fold_models, strict=True):
        for query in fold_model.drop_entailed_answers(fold.queries[: fold.calibration_count]):
            rankings.append(fold_model.rank_holdout_query(query))
            baseline_hits.append(np.isin(fold_model.get_frequent_values(query.step)[:1], query.answers).any())
    confidence_model = ConfidenceModel.fit(rankings)
    model = method_class(Fitted(arrays))
    gaps = model.find_gaps()
    identity_arrays, key_rules = fit_identity_model(model.index, data.keys)
    meta = {**(meta or {}), "confidence": confidence_model.to_meta(), "key_rules": key_rules}
    if quality := confidence_model.calibration.quality(confidence_model.build_trials(rankings)):
        description = "answering the most frequent value of each property"
        quality["baseline"] = {"accuracy": float(np.mean(baseline_hits)), "description": description}
        quality["about"] = _describe_gaps(model.index, gaps)
    arrays = arrays | layout.GAPS.to_arrays(gaps) | identity_arrays
    return Fitted(arrays, meta, confidence_model.calibration.is_fitted, quality)


def _describe_gaps(index: EntityIndex, gaps: GapTable) -> list[str]:
    """Return a sentence on the predicates that most entities probably lack a value of, if there are any."""
    keys = np.unique(gaps.slot_keys[gaps.probabilities >= 0.5])
    counts = Counter(step >> 1 for step in (keys >> 32).tolist() if step % 2 == 0)
    texts = [
        f"{index.format_predicate(index.relations[relation])} ({count:,})" for relation, count in counts.most_common()
    ]
    return [f"Entities that probably lack a value: {format_truncated_list(texts, 5)}."] if texts else []
