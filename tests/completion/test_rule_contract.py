"""The contract of stored evidence, for every task: a rule yields the predicted triple, and recounts to its counts."""

import random
from collections import defaultdict

import pytest
from pyoxigraph import Literal, Triple

from kgstore import KGStore
from kgstore.completion.registry import TASKS
from kgstore.mapping.vocabulary import KG, PROV
from kgstore.predictions.stored_predictions import StoredPredictions
from support.joins import load_text

RULES_PER_PREDICATE = 12
# On the sample, their evidence may consist of similar tickets, words or alignments, which no SPARQL rule expresses.
TASKS_WITHOUT_RULES = {"connector", "similar", "complexity", "template"}


def sample_rule_citations(stored, task):
    """Return evenly spaced rules for each predicate of `task`, each with all the triples that cite it."""
    triples_by_rule_by_predicate = defaultdict(lambda: defaultdict(set))
    [run] = stored.get_subjects(KG.task, Literal(task))
    for node in stored.get_subjects(PROV.wasGeneratedBy, run):
        if evidence := stored.get_value(node, KG.evidence):
            triple = Triple(*stored.get_triple(node))
            for rule in stored.get_values(evidence, KG.rule):
                triples_by_rule_by_predicate[triple.predicate][stored.get_rule(rule)].add(triple)
    citations = []
    for triples_by_rule in triples_by_rule_by_predicate.values():
        rules = sorted(triples_by_rule, key=lambda rule: (rule.text, rule.sparql))
        citations += [(rule, triples_by_rule[rule]) for rule in rules[:: 1 + len(rules) // RULES_PER_PREDICATE]]
    return citations


def check_stored_rules(store, task):
    """Run a sample of the rules of `task` as a user's queries, and return their number."""
    with store.directory.open_snapshot() as snapshot:
        citations = sample_rule_citations(StoredPredictions(snapshot), task)
    for rule, triples in citations:
        constructed = {tuple(map(str, triple)) for triple in store.query(rule.sparql)}
        assert {tuple(term.value for term in triple) for triple in triples} <= constructed, rule
        assert rule.count_sparql, rule
        counts = store.query(rule.count_sparql)
        assert counts[["support", "bodyCount"]].to_numpy().tolist() == [[rule.support, rule.body_count]], rule
    return len(citations)


@pytest.mark.parametrize("task", [name for name, spec in TASKS.items() if not spec.required_option])
def test_rules_reproduce_their_predictions_and_counts(demo_store, task):
    assert check_stored_rules(demo_store, task) or task in TASKS_WITHOUT_RULES


@pytest.fixture(scope="module")
def joined_store(tmp_path_factory):
    """A desk in which a ticket's asset determines its template, effort and queue, and its case's next activity."""
    store, rng = KGStore(tmp_path_factory.mktemp("joined") / "store"), random.Random(0)
    teams = ("Network", "Print", "Desktop")
    assets = [f"CI{n:04d},{teams[n % 3]}\n" for n in range(150)]
    tickets, events = [], []
    for n in range(330):
        asset, is_closed, day = rng.randrange(150), n < 310, f"2025-{1 + n // 28:02d}-{1 + n % 28:02d}"
        team = asset % 3 if rng.random() < 0.95 else rng.randrange(3)
        outcome = f"Closed,Fix {teams[team]},{(1, 8, 40)[team]},Queue {team}" if is_closed else "Open,,,"
        tickets.append(f"INC{n:05d},it is broken,{day}T08:00,CI{asset:04d},{outcome}\n")
        steps = ("Register", "Assess", f"Call {teams[team]}", "Close")[: 4 if is_closed else 2]
        events += [f"INC{n:05d},{step},{day}T{9 + index:02d}:00\n" for index, step in enumerate(steps)]
    load_text(store, "assets.csv", "asset id,team\n" + "".join(assets), format="table")
    load_text(store, "tickets.csv", "id,summary,created,asset,status,template,effort,route\n" + "".join(tickets))
    load_text(store, "log.csv", "case,activity,timestamp\n" + "".join(events))
    return store


@pytest.mark.parametrize("task", ["template", "complexity", "next-event", "field"])
def test_rules_over_joins_reproduce_their_predictions_and_counts(joined_store, task):
    joined_store.complete(task, top=2, **({"field": "route"} if task == "field" else {}))
    assert check_stored_rules(joined_store, task)
