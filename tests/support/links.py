"""Helpers that load small graphs, and fit and query models of the task `link`."""

import json
from typing import NamedTuple

from kgstore.completion.links.spec import LINK

EX = "http://example.org/factory/"
RDF_TYPE = "http://www.w3.org/1999/02/22-rdf-syntax-ns#type"
_PREFIXES = f"""@prefix : <{EX}> . @prefix owl: <http://www.w3.org/2002/07/owl#> .
@prefix rdfs: <http://www.w3.org/2000/01/rdf-schema#> .\n"""


class StoredLink(NamedTuple):
    """The properties of a stored prediction."""

    confidence: float
    is_entailed: bool


def load_trig(store, text):
    """Load the TriG `text`, whose default prefix is `EX`, into `store`. Return `store`."""
    path = store.path.parent / "graph.trig"
    path.write_text(_PREFIXES + text)
    store.load(path)
    return store


def read_training_data(store, **settings):
    """Return the `LinkData` that the task reads from `store` with `settings`."""
    with store.directory.open_snapshot() as snapshot:
        return LINK.task.read_facts(snapshot, LINK.resolve_settings(settings))


def fit_model(data, method="rules", **settings):
    """Fit the method named `method` to `data`, and return the model."""
    method_class = LINK.load_method(method)
    return method_class(method_class.fit(data, LINK.resolve_settings(settings)))


def predict_link(store, predicate, top=10, **known_end):
    """Return the JSON that `predict --explain` prints for one query. `known_end` is `subject=` or `object=`.

    A name without a colon is in the namespace `EX`.
    """
    query = {key: name if ":" in name else EX + name for key, name in (known_end | {"predicate": predicate}).items()}
    (answer,) = store.answers("link", json.dumps(query).encode(), top=top)
    return answer.as_json(explain=True)


def get_values(answer):
    """Return the predicted values of the JSON `answer`, without the namespace `EX`."""
    return [prediction["value"].removeprefix(EX) for prediction in answer["predictions"]]


def read_stored_links(store):
    """Map the triple of each stored prediction, without the namespace `EX`, to its `StoredLink`."""
    rows = store.query("""SELECT ?s ?p ?o ?c (EXISTS { GRAPH ?g { ?e kg:entailed true } } AS ?entailed)
        FROM NAMED <urn:kgstore:graph:predictions> { GRAPH ?g {
        ?x rdf:subject ?s ; rdf:predicate ?p ; rdf:object ?o ; kg:confidence ?c ; kg:evidence ?e } }""")
    return {
        tuple(str(term).removeprefix(EX) for term in triple): StoredLink(confidence, is_entailed)
        for *triple, confidence, is_entailed in rows.itertuples(index=False)
    }
