"""Seeded property tests: kgstore and plain Oxigraph agree on generated queries and updates."""

import random
from collections import Counter

import pytest
from pyoxigraph import DefaultGraph, Literal, NamedNode, Quad, Store

from kgstore.mapping.vocabulary import INFERRED_GRAPH
from kgstore.sparql.query import Query, evaluate_query

PROLOGUE = "PREFIX : <x:> PREFIX é·.x: <x:> PREFIX from: <x:>"
VARIABLE_NAMES = ["s", "नाम", "ชื่อ", "a·b", "e\u0301", "x‿y", "1", "_", "名前", "graph", "from", "℃"]
GRAPH_NAMES = [":g", "<x:h>", "é·.x:k", "from:g"]
RESOURCES = [":a", "<x:b>", r"é·.x:c\#d", ":e.f", "from:%41"]
LITERALS = ["1", "-2.5", "'};#'", '"GRAPH ?g {"@en', "'''FROM\n<x:g>'''", r'"\"}"', "true"]


class Generator:
    """Generates SPARQL with unusual names, spacing, comments and letter case."""

    def __init__(self, seed):
        self.rng = random.Random(seed)
        self.choose = self.rng.choice

    def join(self, *parts):
        text = ""
        for part in filter(None, parts):
            part = self.choose([part, part.lower()]) if part.isalpha() else part
            needs_space = part[0] not in "?${}(" and text[-1:] not in "{})"
            text += self.choose([" ", "\n", "\t", " # } ' GRAPH ?g {\n"] + [""] * 4 * (not needs_space)) + part
        return text.lstrip()

    def select_variables(self):
        self.variables = [self.choose("?$") + name for name in self.rng.sample(VARIABLE_NAMES, 4)]
        return self.variables

    def generate_triple(self):
        return self.join(self.choose(RESOURCES), self.choose([":p", "a"]), self.choose(RESOURCES + LITERALS))

    def generate_data(self, count):
        graphs = [self.choose([*GRAPH_NAMES, None]) for _ in range(count)]
        blocks = (self.enclose_in_graph(graph, self.generate_triple()) for graph in graphs)
        return self.join("{", *(self.join(block, ".") for block in blocks), "}")

    def enclose_in_graph(self, graph, content):
        return self.join("GRAPH", graph, "{", content, "}") if graph else content

    def generate_pattern(self, depth=2):
        subject, value, other, graph = self.variables
        triple = self.join(subject, self.choose([":p", "a", ":p|a", ":p+ "]), self.choose([value, value, other, "[]"]))
        if not depth:
            return self.join("{", triple, "}")
        left, right = self.generate_pattern(depth - 1), self.generate_pattern(depth - 1)
        parts = self.choose(
            [
                [triple],
                [left, self.choose(["UNION", "OPTIONAL", "MINUS", "", "FILTER EXISTS", "FILTER NOT EXISTS"]), right],
                ["GRAPH", self.choose([graph, graph, *GRAPH_NAMES]), self.generate_pattern(0), left],
                ["GRAPH", graph, self.generate_pattern(0), "OPTIONAL", right],
                [left, "FILTER", f"(STR({value})<STR({subject}>'#')||1<2&&2>1)"],
            ]
        )
        return self.join("{", *parts, "}")

    def generate_dataset(self, keyword):
        """Return FROM or USING clauses, and the IRIs of their default graphs and named graphs."""
        default_names, named_names = (self.rng.sample(GRAPH_NAMES, self.choose([0, 0, 1, 3])) for _ in range(2))
        clauses = [self.join(keyword, name) for name in default_names]
        clauses += [self.join(keyword, "NAMED", name) for name in named_names]
        iris = ({NamedNode("x:" + name.strip(">")[-1]) for name in names} for names in (default_names, named_names))
        return self.join(*clauses), *iris

    def generate_operation(self):
        subject, value, _, graph = self.select_variables()

        def generate_template(triple):
            return self.join("{", self.enclose_in_graph(self.choose([None, None, graph, *GRAPH_NAMES]), triple), "}")

        deletion, insertion = (generate_template(self.join(subject, name, value)) for name in (":p", "a"))
        dataset = self.choose(["", "", self.join("USING", ":g"), self.join("USING", "NAMED", ":h")])
        modification = ["DELETE", deletion, "INSERT", insertion, dataset, "WHERE", self.generate_pattern(1)]
        return self.join(
            *self.choose(
                [
                    ["INSERT", self.choose(["DATA", "data"]), self.generate_data(6)],
                    ["INSERTDATA", self.generate_data(6)],
                    ["DELETE", "DATA", self.generate_data(4)],
                    ["DELETE", "WHERE", deletion],
                    modification,
                    modification,
                    ["WITH", self.choose(GRAPH_NAMES), "INSERT", insertion, "WHERE", self.generate_pattern(0)],
                    ["ADD", "SILENT", self.choose(GRAPH_NAMES), "TO", "DEFAULT"],
                    ["COPY", "DEFAULT", "TO", "GRAPH", self.choose(GRAPH_NAMES)],
                    ["DROP", "SILENT", "GRAPH", self.choose(GRAPH_NAMES)],
                ]
            )
        )


def build_reference(quads, default_graphs=None, named_graphs=None):
    """Build a store whose default graph is the merge of `default_graphs`. None selects every graph."""
    store = Store()
    for quad in quads:
        if default_graphs is None or quad.graph_name in default_graphs:
            store.add(Quad(*quad.triple))
        if quad.graph_name != DefaultGraph() and (named_graphs is None or quad.graph_name in named_graphs):
            store.add(quad)
    return store


@pytest.mark.parametrize("extra_graph_count", [0, 10])
def test_queries_agree(client, extra_graph_count):
    generator, non_empty_count = Generator(extra_graph_count), 0
    extra_graphs = " ".join(f"GRAPH :g{n} {{ {generator.generate_triple()} }}" for n in range(extra_graph_count))
    client.update(f"{PROLOGUE} INSERT DATA {generator.generate_data(60)} ; INSERT DATA {{ {extra_graphs} }}")
    client.add_reserved_quads([Quad(NamedNode("x:a"), NamedNode("x:p"), Literal("predicted"), INFERRED_GRAPH)])
    facts = list(client.context.snapshot.iter_facts())
    for _ in range(150):
        select_clause = generator.join(PROLOGUE, "SELECT", *generator.select_variables())
        (clauses, *graphs), pattern = generator.generate_dataset("FROM"), generator.generate_pattern()
        reference = build_reference(facts, *(graphs if clauses else ()))
        expected = Counter(map(tuple, reference.query(select_clause + pattern)))
        query = generator.join(select_clause, clauses, pattern)
        with evaluate_query(client.context, Query(query)) as solutions:
            assert Counter(map(tuple, solutions)) == expected, query
        non_empty_count += bool(expected)
    assert non_empty_count > 75


def test_updates_agree_on_a_strict_dataset(client):
    generator, reference = Generator(0), Store()
    for _ in range(15):
        update = PROLOGUE + " ;".join(generator.generate_operation() for _ in range(8))
        reference.update(update)
        client.update(update, strict_dataset=True)
        assert set(client.context.snapshot.iter_facts()) == set(reference), update
    assert len(reference) > 20


def test_updates_agree_on_the_merge_of_all_graphs(client):
    generator = Generator(1)
    for _ in range(6):
        client.update(f"{PROLOGUE} INSERT DATA {generator.generate_data(20)}")
        reference = build_reference(client.context.snapshot.iter_facts(), named_graphs=())
        subject, value, other, _ = generator.select_variables()
        deletion, insertion = (generator.join("{", subject, name, value, "}") for name in (":p", "a"))
        where_clause = generator.join("WHERE", "{", subject, ":p", value, "OPTIONAL", "{", value, "a", other, "}", "}")
        update = generator.join(PROLOGUE, "DELETE", deletion, "INSERT", insertion, where_clause)
        reference.update(update)
        client.update(update)
        assert {Quad(*quad.triple) for quad in client.context.snapshot.iter_facts()} == set(reference), update
