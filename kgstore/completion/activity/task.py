"""The task `activity`: its facts, its queries, the slots that `complete` fills, and its evaluation protocol.

A query is a *draft*: a process model with one target node whose label is requested.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain
from typing import override

import numpy as np
from pyoxigraph import Literal, NamedNode

from kgstore.completion.activity.draft import Draft, ModelGraph
from kgstore.completion.activity.holdout import (
    build_breadth_first_draft,
    list_inner_nodes,
    remove_unnamed_nodes,
    split_by_family,
)
from kgstore.completion.activity.missing_steps import predict_missing_steps
from kgstore.completion.activity.questions import read_drafts
from kgstore.completion.activity.repository import Repository, list_label_names, read_model_graph, read_repository
from kgstore.completion.activity.repository_statistics import RepositoryStatistics
from kgstore.completion.activity.same_steps import predict_same_steps
from kgstore.completion.parallel_ranking import rank_parallel
from kgstore.completion.prediction import RankedSlot, Slot
from kgstore.completion.spec import Settings
from kgstore.completion.task import Example, Method, PlainValue, Question, Task
from kgstore.errors import InputError
from kgstore.mapping.vocabulary import KG, SKOS
from kgstore.readers.file_signatures import has_xml_signature
from kgstore.readers.models.json_graphs import read_json_graphs
from kgstore.readers.models.process_graph import build_process_graph
from kgstore.runtime.progress import track_progress
from kgstore.store import Generation
lazy from kgstore.readers.models.bpmn import read_bpmn

_EVALUATION_FOLD_COUNT = 10  # the first fold is the test set
_TARGET_EXAMPLE_COUNT = 1000


class ActivityTask(Task[Repository, Draft]):
    """Predicts the labels of unnamed nodes. `complete` also predicts missing steps and equivalent labels."""

    @override
    def has_facts(self, generation: Generation) -> bool:
        """Return whether `generation` has a process model with a label."""
        return generation.has_fact(None, KG.hasLabel) and generation.has_fact(None, KG.inProcess)

    @override
    def read_facts(self, generation: Generation, settings: Settings) -> Repository:
        """Read the stored process models."""
        return read_repository(generation)

    @override
    def get_fingerprint_values(self, generation: Generation, data: Repository) -> Iterable[PlainValue]:
        """Return the models, their labels, and the facts that suppress a missing step or an equivalent label."""
        stated_triples = (
            str(quad.triple)
            for predicate in (KG.mayBeFollowedBy, SKOS.closeMatch)
            for quad in generation.iter_facts(None, predicate)
        )
        graphs = ((graph.names, graph.edges, graph.node_iris, graph.iri, graph.title) for graph in data.graphs)
        return [*graphs, sorted(data.label_iris.items()), sorted(stated_triples)]

    @override
    def read_questions(self, content: bytes, settings: Settings) -> Iterator[Question[Draft]]:
        """Parse the drafts in `content`, which is JSON lines or BPMN."""
        return read_drafts(content)

    @override
    def build_query(self, generation: Generation, slot: Slot, settings: Settings) -> Draft:
        """Return the draft for the subject of `slot`: a node of a stored model, or a literal that contains a draft."""
        subject = slot.get_subject()
        if not isinstance(subject, Literal):
            model = generation.get_fact_value(subject, KG.inProcess)
            if not isinstance(subject, NamedNode) or not isinstance(model, NamedNode):
                raise InputError(f"{subject} is not an activity of a stored process model.")
            graph = read_model_graph(generation, model)
            return Draft.from_masked_node(graph, graph.node_iris.index(subject.value))
        questions = list(read_drafts(subject.value.encode()))
        if len(questions) != 1:
            raise InputError(f"The literal must be one draft with one node to label, but it has {len(questions)}.")
        if isinstance(draft := questions[0].query, InputError):
            raise InputError(f"The literal is not a draft: {draft.cause}")
        return draft

    @override
    def rank_missing_slots(
        self, generation: Generation, data: Repository, method: Method[Repository, Draft], top: int, settings: Settings
    ) -> Iterable[RankedSlot]:
        """Yield at most `top` predictions for each unnamed node, each missing step and each label with equivalents."""
        drafts = data.list_unnamed_drafts()
        rankings = track_progress(rank_parallel(method, drafts, top), "Recommending labels", "nodes", len(drafts))
        for draft, ranking in zip(drafts, rankings, strict=True):
            yield Slot(NamedNode(draft.graph.node_iris[draft.target]), KG.hasLabel), ranking
        statistics = RepositoryStatistics(data)
        for slot, predictions in chain(
            predict_missing_steps(statistics, settings["seed"]), predict_same_steps(statistics)
        ):
            subject = NamedNode(slot.known.value)
            new_predictions = [
                prediction
                for prediction in predictions
                if not generation.has_fact(subject, slot.predicate, prediction.term)
            ]
            yield slot, new_predictions[:top]

    @override
    def uses_stored_ranking(self, slot: Slot) -> bool:
        """Return True for missing steps and equivalent labels, which take a pass over the whole repository."""
        return slot.predicate != KG.hasLabel

    @override
    def split_holdout(self, data: Repository, settings: Settings) -> tuple[Repository, list[Example[Draft]]]:
        """Hold out a tenth of the families (groups of near-duplicates), so that no model is tested on its revision."""
        training_graphs, test_graphs = next(split_by_family(data, _EVALUATION_FOLD_COUNT, settings["seed"]))
        examples = _sample_examples(test_graphs, settings["seed"]) if training_graphs else []
        return replace(data, graphs=training_graphs), examples

    @override
    def read_examples(self, content: bytes, data: Repository, settings: Settings) -> list[Example[Draft]]:
        """Sample examples from the finished models in `content`, which is JSON lines or BPMN."""
        if not has_xml_signature(content) and b'"target"' in content:
            raise InputError("the test file holds drafts; give their answers with --answers")
        models = [read_bpmn(content)] if has_xml_signature(content) else read_json_graphs(content)
        graphs = [ModelGraph.from_process_graph(build_process_graph(model)) for model in models]
        return _sample_examples(graphs, settings["seed"])

    @override
    def get_possible_answers(self, data: Repository) -> set[str]:
        """Return the labels of the stored models."""
        return set(list_label_names(data.graphs))


def _sample_examples(graphs: Sequence[ModelGraph], seed: int) -> list[Example[Draft]]:
    """Sample breadth-first drafts of inner nodes, as in Sola et al. (2021).

    The paper takes one draft from each model. With few models this takes several, to reduce the metrics' variance.
    """
    rng = np.random.default_rng(seed)
    return [
        Example(build_breadth_first_draft(graph, target), (graph.names[target] or "",), str(model))
        for model, graph in enumerate(map(remove_unnamed_nodes, graphs))
        for target in rng.permutation(list_inner_nodes(graph))[: max(1, _TARGET_EXAMPLE_COUNT // len(graphs))].tolist()
        if graph.names[target] not in graph.reviewed_names
    ]
