"""Equivalent labels: opposites score low, rewordings high, and the usual label is well spelled."""

import pytest

from kgstore.completion.activity.draft import ModelGraph
from kgstore.completion.activity.repository import Repository
from kgstore.completion.activity.repository_statistics import RepositoryStatistics
from kgstore.completion.activity.same_steps import predict_same_steps


def build_chain(*names):
    edges = tuple((node, node + 1) for node in range(len(names) - 1))
    return ModelGraph(names, edges, tuple(f"urn:node:{node}" for node in range(len(names))), "urn:model")


def predict_pairs(labels, *other_graphs):
    """Return the confidence by (label, usual label) for models that differ in one of `labels`, and in their end."""
    graphs = [
        build_chain("Begin", "Identify sender", label, "Inform owner", f"Finish {index}", f"Stop {index}")
        for index, label in enumerate(labels)
    ] + list(other_graphs)
    names = sorted({name for graph in graphs for name in graph.names})
    repository = Repository(graphs, {name: f"urn:label:{index}" for index, name in enumerate(names)})
    return {
        (names[int(slot.known.value.rpartition(":")[2])], prediction.value): prediction.confidence
        for slot, predictions in predict_same_steps(RepositoryStatistics(repository))
        for prediction in predictions
    }


@pytest.mark.parametrize(
    "labels",
    [
        ("Activate user account", "Deactivate user account"),
        ("Load truck", "Unload truck"),
        ("Onboard employee", "Offboard employee"),
        ("Import customs data", "Export customs data"),
        ("Guest checkin done", "Guest checkout done"),
        ("Invoice approved", "Invoice not approved"),
        ("Approve invoice", "Cancel invoice approval"),
        ("Konto sperren", "Konto entsperren"),
        ("Dossier complet", "Dossier incomplet"),
        ("Activar cuenta", "Desactivar cuenta"),
        ("Transfer from savings to checking", "Transfer from checking to savings"),
        ("发票已批准", "发票未批准"),
    ],
)
def test_opposites_have_low_confidence(labels):
    (confidence,) = predict_pairs(labels).values()
    assert confidence < 0.1


def test_confidence_falls_with_difference_in_wording():
    others = ("Create the credit note", "Create credit note for customer", "Create debit note")
    article, addition, replacement = (max(predict_pairs(["Create credit note", other]).values()) for other in others)
    assert article > addition > 0.45 > replacement


def test_contrast_is_learned_from_steps_of_one_model():
    labels = ("Asiakkaan ostotilaus avataan", "Asiakkaan ostotilaus suljetaan")
    (unknown,) = predict_pairs(labels).values()
    (contrasted,) = predict_pairs(labels, build_chain("Tili avataan", "Tili suljetaan")).values()
    assert contrasted < 0.1 < unknown


@pytest.mark.parametrize(
    ("garbled", "correct"),
    [
        ("Rechnung prÃ¼fen", "Rechnung prüfen"),
        ("Re- gister the claim", "Register claim"),
        ("Recieve order", "Receive order"),
    ],
)
def test_preferred_label_is_not_garbled_even_if_more_models_have_it(garbled, correct):
    other_model = build_chain("Receive goods", "Receive mail", "Receive payment", "Receive call")
    assert list(predict_pairs([garbled, garbled, correct], other_model)) == [(garbled, correct)]
