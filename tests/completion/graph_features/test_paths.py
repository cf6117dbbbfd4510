"""Graph features on generated RDF: what is selected, what is refused as leakage, and the rules that paths give."""

import json
import pickle
import random
from collections import Counter
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta

import numpy as np
import pytest
from pyoxigraph import Literal, NamedNode, Triple

from kgstore import KGStore
from kgstore.completion.graph_features import Focus, GraphFeatures, LinkedGraph
from kgstore.completion.graph_features.paths import MAX_LINKS

EX = "http://example.org/"
OUTCOME = NamedNode(f"{EX}outcome")
TEAMS = ("Network", "Print", "Desktop")
ORDER_COUNT, GAP_COUNT = 300, 40


def format_time(day, has_zone=True):
    time = datetime(2024, 1, 1, tzinfo=UTC) + timedelta(days=day)
    return f'"{(time if has_zone else time.replace(tzinfo=None)).isoformat()}"^^xsd:dateTime'


class Fit:
    """The features for `:outcome` of the orders in `snapshot`."""

    def __init__(self, snapshot, has_gaps):
        self.snapshot, self.graph = snapshot, LinkedGraph.open(snapshot)
        foci = [Focus(NamedNode(f"{EX}order{index}")) for index in range(ORDER_COUNT + GAP_COUNT)]
        self.foci, self.gaps = foci[:ORDER_COUNT], foci[ORDER_COUNT:]
        self.labels = [snapshot.get_fact_value(focus.resource, OUTCOME).value for focus in self.foci]
        self.features, self.rows = GraphFeatures.fit(
            self.graph, self.foci, self.labels, gaps=self.gaps if has_gaps else (), targets=[OUTCOME]
        )
        self.descriptions = [path.describe() for path in self.features.paths]

    def explain(self, focus):
        """Return the best evidence for any label of `focus`, with that label."""
        [values] = self.features.read_values(self.graph, [focus])
        pairs = [(self.features.find_evidence(values, label), label) for label in sorted(set(self.labels))]
        return max((pair for pair in pairs if pair[0]), key=lambda pair: pair[0].support / pair[0].body_count)

    def check_rule(self, focus):
        """Assert that the rule for `focus` yields its triple and can be recounted. Return the sentence."""
        evidence, label = self.explain(focus)
        rule = evidence.build_rule(
            noun="orders",
            outcome=f"are {label}",
            predicate=OUTCOME,
            value=Literal(label),
            scope=f"?s a <{EX}Order> .",
            population=f"?s {OUTCOME} ?any .",
            head=f"?s {OUTCOME} {Literal(label)} .",
        )
        assert Triple(focus.resource, OUTCOME, Literal(label)) in set(self.snapshot.rdf.query(rule.sparql))
        [counts] = self.snapshot.run_select(rule.count_sparql)
        assert [int(count.value) for count in counts] == [rule.support, rule.body_count]
        return evidence.format_sentence("orders", f"are {label}")


@pytest.fixture
def fit_orders(tmp_path):
    """Store one order a day, and fit. `describe(index, generator)` returns an order's outcome and further Turtle."""

    @contextmanager
    def fit(describe, shared_turtle="", has_gaps=True):
        generator, lines = random.Random(0), [f"@prefix : <{EX}> . @prefix xsd: <http://www.w3.org/2001/XMLSchema#> ."]
        for index in range(ORDER_COUNT + GAP_COUNT):
            outcome, turtle = describe(index, generator)
            lines += [
                f':order{index} a :Order ; :placed {format_time(index)} ; :colour "{generator.choice("rgb")}" .',
                f':order{index} :outcome "{outcome}" .' if index < ORDER_COUNT else "",
                turtle.replace("THIS", f":order{index}"),
            ]
        (path := tmp_path / "orders.ttl").write_text("\n".join([*lines, shared_turtle]))
        store = KGStore(tmp_path / "store")
        store.load(path)
        with store.directory.open_snapshot() as snapshot:
            yield Fit(snapshot, has_gaps)

    return fit


def describe_assets(count=150):
    return "\n".join(
        f":CI{index} a :Asset ; :supportedBy :{TEAMS[index % 3]} ; :age {index % 10}.5 ; :in :room{index % 20} ; "
        f':purchased "2031-01-01"^^xsd:date . :room{index % 20} :city "{("Oslo", "Lyon")[index % 2]}" .'
        for index in range(count)
    )


def describe_by_team(index, generator):
    asset = generator.randrange(150)
    return TEAMS[asset % 3], f"THIS :asset :CI{asset} ."


def test_category_of_a_linked_resource_is_selected_and_cited(fit_orders):
    with fit_orders(describe_by_team, describe_assets()) as fit:
        assert fit.descriptions == ["asset → supported by"]
        asset = fit.snapshot.get_fact_value(fit.gaps[0].resource, NamedNode(f"{EX}asset")).value.removeprefix(EX)
        team = TEAMS[int(asset[2:]) % 3]
        count = Counter(fit.labels)[team]
        expected = f"Its asset {asset} is supported by {team}; {count} of {count} such orders are {team}."
        assert fit.check_rule(fit.gaps[0]) == expected


def test_stored_form_encodes_live_values_like_the_training_rows(fit_orders):
    with fit_orders(describe_by_team, describe_assets()) as fit:
        restored = GraphFeatures(fit.features.arrays, json.loads(json.dumps(fit.features.meta)))
        live_rows = [restored.read_values(fit.graph, [focus])[0] for focus in fit.foci[:20]]
        assert pickle.loads(pickle.dumps(fit.graph)) == LinkedGraph()
    assert np.array_equal(
        restored.to_dense(pickle.loads(pickle.dumps(live_rows))), fit.features.to_dense(fit.rows[:20])
    )
    assert np.isnan(restored.to_dense([()])).all()


def test_cells_replace_a_link_or_the_end_of_a_path(fit_orders):
    with fit_orders(describe_by_team, describe_assets()) as fit:
        stored = fit.gaps[0].resource
        assert fit.explain(Focus(values={"asset": [f"{EX}CI1"]}))[1] == "Print"
        assert fit.explain(Focus(values={"Asset": ["CI2"]}))[1] == "Desktop"
        for team in TEAMS:
            assert fit.explain(Focus(stored, values={"supportedBy": [team.upper()]}))[1] == team
        removed = fit.features.read_values(fit.graph, [Focus(stored, values={"asset": []})])
        assert np.isnan(fit.features.to_dense(removed)).all()


def test_paths_of_two_and_three_steps_are_combined(fit_orders):
    def describe(index, generator):
        city, is_old = generator.choice(("Oslo", "Lyon")), generator.random() < 0.5
        turtle = f"THIS :asset :CI{index} . :CI{index} :age {is_old * 5 + generator.random()} ; :room :r{index} ."
        return f"{city} {is_old}", f'{turtle} :r{index} :city "{city}" .'

    with fit_orders(describe) as fit:
        assert sorted(fit.descriptions) == ["asset → age", "asset → room → city"]
        fit.check_rule(fit.gaps[0])


def test_number_gives_a_threshold(fit_orders):
    def describe(index, generator):
        weight = generator.uniform(0, 20)
        return "heavy" if weight > 12 else "light", f":parcel{index} a :Parcel ; :for THIS ; :weight {weight:.2f} ."

    with fit_orders(describe) as fit:
        assert fit.descriptions == ["parcel → weight"]
        sentences = {fit.check_rule(gap).split(" has ")[1].partition(";")[0] for gap in fit.gaps[:6]}
        assert sentences == {"a weight of at most 12", "a weight of over 12"}


def test_no_signal_selects_nothing(fit_orders):
    def describe(index, generator):
        return generator.choice(TEAMS), f"THIS :asset :CI{generator.randrange(150)} ."

    with fit_orders(describe, describe_assets()) as fit:
        assert not fit.features
        assert fit.features.read_values(fit.graph, fit.gaps[:2]) == [(), ()]


def test_count_includes_only_what_is_dated_before_the_question(fit_orders):
    def describe(index, generator):
        earlier_count = generator.randrange(4)
        days = [index - 0.1] * earlier_count + [index + 0.1] * generator.randrange(4)
        notes = (
            f":n{index}-{n} a :Complaint ; :about THIS ; :at {format_time(day, False)} ." for n, day in enumerate(days)
        )
        return "late" if earlier_count > 1 else "punctual", "\n".join(notes)

    with fit_orders(describe) as fit:
        assert fit.descriptions == ["number of earlier complaints"]
        assert {fit.check_rule(gap).partition(";")[0] for gap in fit.gaps[:6]} == {
            "It has at least 2 earlier complaints",
            "It has at most 1 earlier complaint",
        }


LEAKS = {
    "missing from the gaps": lambda index, team, is_gap: "" if is_gap else f'THIS :code "{team[0]}" .',
    "placeholder": lambda index, team, is_gap: f'THIS :code "{"-" if is_gap or index % 15 == 0 else team[0]}" .',
    "inverse": lambda index, team, is_gap: "" if is_gap else f":{team} :handles THIS ; :floor {len(team)} .",
    "dated later": lambda index, team, is_gap: (
        f':survey{index} :about THIS ; :on {format_time(index + 1)} ; :code "{team[0]}" .'
    ),
    "unfinished count": lambda index, team, is_gap: " ".join(
        f":step{index}-{n} :of THIS ."
        for n in range(1 + TEAMS.index(team) % 2 * (index % 2) if is_gap else len(team) - 3)
    ),
    "unfinished number": lambda index, team, is_gap: (
        f"THIS :run :run{index} . :run{index} :length {index % 3 if is_gap else len(team) * 2 - 8} ."
    ),
}


@pytest.mark.parametrize("leak", LEAKS)
def test_leak_is_not_selected(fit_orders, leak):
    def describe(index, generator):
        team = generator.choice(TEAMS)
        return team, LEAKS[leak](index, team, index >= ORDER_COUNT)

    with fit_orders(describe) as fit:
        assert fit.descriptions == []


@pytest.mark.parametrize(
    "template",
    ['THIS :note "Solved by {team}" .', ":{team} :handles THIS ; :floor {length} .", "THIS :closureCode {length} ."],
)
def test_copy_or_outcome_is_not_selected_without_gaps(fit_orders, template):
    def describe(index, generator):
        team = generator.choice(TEAMS)
        return team, template.format(team=team, length=len(team))

    with fit_orders(describe, has_gaps=False) as fit:
        assert fit.descriptions == []


def test_hub_is_not_expanded_and_rules_still_recount(fit_orders):
    def describe(index, generator):
        site = generator.randrange(100)
        return TEAMS[site % 3], f"THIS :site :site{0 if index % 30 == 0 else site} ."

    sensors = "\n".join(
        f':sensor{site}-{n} :installedAt :site{site} ; :make "{TEAMS[site % 3][0]}" .'
        for site in range(100)
        for n in range(2 if site else 3 * MAX_LINKS)
    )
    with fit_orders(describe, sensors) as fit:
        assert fit.descriptions[0] == "site → linked resource → make"
        assert fit.rows[0][0].value is None
        for gap in fit.gaps[1:5]:
            fit.check_rule(gap)
