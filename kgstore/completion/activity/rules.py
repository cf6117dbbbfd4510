"""The method `rules`: activity recommendation by rules over exact labels.

It follows Sola, Meilicke, van der Aa and Stuckenschmidt (2021), "A rule-based recommendation approach for business
process modeling". `rule_counts` defines the rules.
"""

from functools import partial
from typing import override

import numpy as np

from kgstore.completion.activity.draft import Draft
from kgstore.completion.activity.holdout import map_by_fold, sample_holdout_drafts
from kgstore.completion.activity.index import build_index
from kgstore.completion.activity.method import IndexedMethod, LabelRanking
from kgstore.completion.activity.repository import Repository
from kgstore.completion.activity.rule_evidence import DraftRules
from kgstore.completion.calibration import calibrate_model
from kgstore.completion.fitted import Fitted
from kgstore.completion.spec import Settings

_CALIBRATION_DRAFT_COUNT = 4000


class RulesMethod(IndexedMethod):
    """Ranks labels by the confidence of their strongest rule, and breaks ties by the next strongest."""

    @classmethod
    @override
    def fit(cls, data: Repository, settings: Settings) -> Fitted:
        """Index `data`, and calibrate on held-out drafts. Rules are counted at prediction time."""
        arrays, graphs = build_index(data)
        method = cls(Fitted(arrays))
        holdouts = sample_holdout_drafts(method.index, graphs, _CALIBRATION_DRAFT_COUNT, settings["seed"])
        return calibrate_model(arrays, map_by_fold(partial(cls.run_trials, method), holdouts, holdouts))

    @override
    def rank_labels(self, draft: Draft, model_weights: np.ndarray) -> LabelRanking:
        """Rank the heads of the rules that hold for `draft`, except the labels that it already has."""
        rules = DraftRules(self.index, draft, model_weights)
        labels, confidences = rules.scores.labels, rules.scores.confidences
        order = np.lexsort((labels, *-confidences.T[::-1]))
        order = order[~np.isin(labels[order], rules.draft_labels)]
        return LabelRanking(labels[order], confidences[order, 0], rules.explain_label)
