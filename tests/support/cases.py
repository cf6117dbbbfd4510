"""Helpers that build small event logs, and check the rules learned from them."""

from pyoxigraph import Triple

from kgstore.mapping.vocabulary import KG, RDF
from kgstore.predictions.stored_predictions import StoredPredictions
from support.files import format_records_as_csv


def format_log_csv(traces, prefix="c"):
    """Return `traces` as CSV with the case ids PREFIX0, PREFIX1, ... A step is an activity or a dict of columns."""
    rows = [
        {"case": f"{prefix}{index}", **(step if isinstance(step, dict) else {"activity": step})}
        for index, trace in enumerate(traces)
        for step in trace
    ]
    return format_records_as_csv(rows)


def load_log(store, traces, name="log"):
    """Write `traces` to NAME.csv beside `store`, load the file, and return its path. Case ids start with `name`."""
    path = store.path.parent / f"{name}.csv"
    path.write_text(format_log_csv(traces, prefix=name))
    store.load(path)
    return path


def assert_rules_reproduce_predictions_and_counts(store):
    """Check that each stored rule constructs a triple that cites it, and that its count query gives its counts."""
    with store.directory.open_snapshot() as snapshot:
        stored = StoredPredictions(snapshot)
        triples_by_rule = {}
        for node in stored.get_subjects(RDF.type, KG.Prediction):
            triples_by_rule |= {rule: Triple(*stored.get_triple(node)) for rule in stored.get_evidence(node).rules}
        assert len(triples_by_rule) >= 3
        for rule, predicted in triples_by_rule.items():
            assert predicted in snapshot.rdf.query(rule.sparql), rule
            recounted = [int(count.value) for count in next(snapshot.rdf.query(rule.count_sparql))]
            assert recounted == [rule.support, rule.body_count], rule
