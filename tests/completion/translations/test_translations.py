"""Activity recommendation by link methods over translated process models, and by RLRecommender."""

import json

import numpy as np
import pytest

from kgstore import KGStore
from kgstore.completion.activity.draft import Draft, ModelGraph
from kgstore.completion.activity.repository import Repository
from kgstore.completion.activity.spec import ACTIVITY
from kgstore.completion.embeddings.options import EMBEDDING_METHODS
from kgstore.completion.task import Question
from kgstore.completion.translations.methods import split_into_rounds
from kgstore.completion.translations.options import LINK_METHODS
from kgstore.completion.translations.training import LinkMethodTrainer, rank_entities
from kgstore.completion.translations.translation import TranslatedGraph
from kgstore.errors import InputError
from kgstore.mapping.iris import get_local_name
from support.commands import build_chain_graph, write_json_lines

FAST_PARAMETERS = ["batches=10", "dim=16"]
MODEL = ModelGraph(("A", "B", "C"), ((0, 1), (1, 2)), ("x:a", "x:b", "x:c"), "x:model", "Model")
REPOSITORY = Repository([MODEL], {name: f"x:{name}" for name in "ABC"})
DRAFT = Draft(ModelGraph(("a", "New", None), ((0, 1), (1, 2))), 2)
BUSINESS_OBJECTS = ("order", "claim", "loan")


def format_triples(data):
    """Return the triples of `data` as sorted lines of local names."""
    iris = (
        (data.entities[head], data.relations[relation], data.entities[tail]) for head, relation, tail in data.triples
    )
    return sorted(" ".join(map(get_local_name, triple)) for triple in iris)


def encode_json_lines(records):
    return "\n".join(map(json.dumps, records)).encode()


def rank_label_iris(method_name, repository, draft):
    """Train `method_name` on translation 3 of `repository` and `draft`, and return the IRIs that it ranks."""
    graph = TranslatedGraph(repository, [draft], "3")
    settings = ACTIVITY.resolve_settings({"param": FAST_PARAMETERS, "augment": True})
    method = LinkMethodTrainer(LINK_METHODS[method_name], settings)(graph)
    return [graph.data.entities[entity] for entity in rank_entities(graph, method, graph.drafts[0], True, 10).entities]


@pytest.fixture(scope="module")
def model_store(tmp_path_factory):
    """Three processes, each with eight models that share three steps, and one model with an unnamed node."""
    directory = tmp_path_factory.mktemp("models")
    models = [
        build_chain_graph(
            f"{noun}{index}",
            f"Open {noun} {index}",
            f"Get {noun}",
            f"Check {noun}",
            f"Pay {noun}",
            f"End {noun} {index}",
        )
        for noun in BUSINESS_OBJECTS
        for index in range(8)
    ]
    models.append(build_chain_graph("gap", "Get loan", None, "Pay loan"))
    store = KGStore(directory / "store")
    store.load(write_json_lines(directory / "models.jsonl", *models))
    return store


@pytest.mark.parametrize(
    ("translation", "extra_triples"),
    [
        ("1", []),
        ("2a", [f"{node} inSameProcess {other}" for node in "abc" for other in "abc" if node != other]),
        ("2b", [f"{node} inProcess model" for node in "abc"]),
        (
            "3",
            [
                *(f"{node} inProcess model" for node in "abc"),
                "b precededBy a",
                "c precededBy b",
                "a indirectlyFollowedBy c",
            ],
        ),
    ],
)
def test_translation_produces_expected_triples(translation, extra_triples):
    base_triples = ["a hasLabel A", "b hasLabel B", "c hasLabel C", "a followedBy b", "b followedBy c"]
    assert format_triples(TranslatedGraph(REPOSITORY, [], translation).data) == sorted(base_triples + extra_triples)


def test_augmentation_duplicates_only_label_triples():
    graph = TranslatedGraph(REPOSITORY, [], "2b")
    augmented_triples = format_triples(graph.build_training_data(augment=True, with_walks=False, seed=0))
    assert augmented_triples == sorted([*format_triples(graph.data), "a hasLabel A", "b hasLabel B", "c hasLabel C"])


def test_random_walks_form_event_log():
    data = TranslatedGraph(REPOSITORY, [], "1").build_training_data(augment=False, with_walks=True, seed=0)
    cases = np.split(data.events, data.case_starts[1:-1])
    assert {tuple(data.entities[event] for event in case) for case in cases} == {("x:A", "x:B", "x:C")}


def test_post_filter_keeps_stored_labels_absent_from_draft():
    graph = TranslatedGraph(REPOSITORY, [DRAFT], "2b")
    allowed_entities = np.flatnonzero(graph.compute_post_filter(graph.drafts[0]))
    assert [graph.data.entities[entity] for entity in allowed_entities] == ["x:B", "x:C"]
    assert not any("new" in iri.lower() for iri in graph.data.entities)


def test_round_has_at_most_one_draft_of_a_model():
    drafts = [Draft(ModelGraph((None, str(number)), ()), 0) for number in range(4)]
    questions = [Question(None, draft, group=group) for draft, group in zip(drafts, "aaba", strict=True)]
    assert split_into_rounds(questions) == [[drafts[0], drafts[2]], [drafts[1]], [drafts[3]]]


@pytest.mark.parametrize("method_name", EMBEDDING_METHODS)
def test_embedding_ranks_all_labels_that_pass_post_filter(method_name):
    assert sorted(rank_label_iris(method_name, REPOSITORY, DRAFT)) == ["x:B", "x:C"]


def test_link_rules_rank_label_that_follows_in_every_model():
    """A rule needs support from several models, so one model gives no candidates."""
    models = [
        ModelGraph(
            MODEL.names, MODEL.edges, tuple(f"{iri}{copy}" for iri in MODEL.node_iris), f"x:model{copy}", "Model"
        )
        for copy in range(8)
    ]
    draft = Draft(ModelGraph(("A", None), ((0, 1),)), 1)
    label_iris = rank_label_iris("link-rules", Repository(models, REPOSITORY.label_iris), draft)
    assert label_iris[0] == "x:B"
    assert set(label_iris) <= {"x:B", "x:C"}


def test_post_filter_raises_mrr_in_evaluation(model_store):
    drafts = encode_json_lines(build_chain_graph(noun, f"Get {noun}", None) for noun in BUSINESS_OBJECTS)
    answers = encode_json_lines({"id": noun, "answer": f"Check {noun}"} for noun in BUSINESS_OBJECTS)
    (filtered,), (unfiltered,) = (
        model_store.evaluate(
            "activity", ["transe"], drafts, answers, post_filter=enabled, param=["epochs=25", "dim=16"]
        )
        for enabled in (True, False)
    )
    assert filtered["mrr"] > max(0.3, unfiltered["mrr"])


@pytest.mark.parametrize(("method", "settings"), [("link-rules", {}), ("distmult", {"param": FAST_PARAMETERS})])
def test_complete_ranks_stored_nodes_and_rejects_new_drafts(model_store, tmp_path, method, settings):
    store = KGStore(tmp_path / "store").restore(model_store.path)
    store.complete("activity", method=method, **settings)
    (row,) = store.query(
        """SELECT ?stored ?online ?sentence { GRAPH <urn:kgstore:graph:predictions> {
             [] rdf:subject ?node ; rdf:predicate kg:hasLabel ; rdf:object ?stored ; kg:rank 1 ;
                kg:evidence/rdfs:comment ?sentence }
           BIND(kgf:predict(?node, kg:hasLabel, 1) AS ?online) }"""
    ).itertuples()
    assert row.stored == row.online
    assert row.sentence.startswith("In translation 2b")
    assert method != "link-rules" or "checkloan" in row.stored  # ten batches do not train an embedding that far
    draft = encode_json_lines([build_chain_graph("new", "Get loan", None)])
    assert "must be retrained" in next(store.answers("activity", draft)).error
    with pytest.raises(InputError, match="must be retrained"):
        next(store.answers("activity", draft, method=method))


@pytest.mark.parametrize(
    ("settings", "message"), [({"translation": "2c"}, "no translation '2c'"), ({"post_filter": False}, "only for")]
)
def test_invalid_settings_are_rejected(model_store, settings, message):
    with pytest.raises(InputError, match=message):
        model_store.train("activity", method="transe", **settings)


def test_translation_with_too_many_node_pairs_is_rejected():
    large_model = ModelGraph(("A",) * 4000, (), tuple(f"x:{node}" for node in range(4000)), "x:model")
    with pytest.raises(InputError, match="Use --translation 2b"):
        TranslatedGraph(Repository([large_model], {"A": "x:A"}), [], "2a")


def test_rlrecommender_predicts_from_predecessor_label(model_store, tmp_path):
    store = KGStore(tmp_path / "store").restore(model_store.path)
    store.train("activity", method="rlrecommender", param=["dim=16", "epochs=30"])
    drafts = [
        build_chain_graph(1, "Get order", "Get claim", None),
        build_chain_graph(2, "Never seen", None),
        build_chain_graph(3, None),
    ]
    answer, *empty_answers = store.answers("activity", encode_json_lines(drafts))
    assert answer.predictions[0].value == "Check claim"
    assert not {"Get order", "Get claim"} & {prediction.value for prediction in answer.predictions}
    details = {get_local_name(key.value): value.value for key, value in answer.predictions[0].evidence.details}
    assert store.query(details["checkQuery"]) is True
    assert [(list(empty.predictions), empty.error) for empty in empty_answers] == [([], None)] * 2
