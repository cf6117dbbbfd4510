"""SPARQL Update: splits an update into its operations, and executes each through a `FactWriter`.

Oxigraph does not report what an update changed, but the store needs that to protect its reserved graphs, to drop
invalidated predictions, and to mark fitted models as stale. So each operation is first converted to the quads that it
adds and removes. Oxigraph still does all pattern matching, and instantiates the templates in an empty scratch store.
"""

import re
import secrets
from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import NamedTuple

from pyoxigraph import DefaultGraph, NamedNode, Quad, QuerySolutions, Store

from kgstore.errors import InputError, RemoteError
from kgstore.mapping.iris import parse_iri
from kgstore.mapping.vocabulary import PREFIXES
from kgstore.sparql.dataset import SOLUTION_GRAPH_PREFIX, DatasetRequest, GraphRouter
from kgstore.sparql.functions import QueryContext, SparqlFunction
from kgstore.sparql.guard import check_remote_calls
from kgstore.sparql.query import Query, evaluate_query
from kgstore.sparql.rewriting import Insertion, apply_insertions, resolve_iris
from kgstore.sparql.syntax import (
    DECLARATION_PATTERN,
    QUERY_KEYWORDS,
    ParseFailure,
    check_nesting_depth,
    find_update_error,
    get_first_keyword,
    get_prologue,
    normalize_spelling,
)
from kgstore.sparql.tokenizer import get_symbol, match_brackets, tokenize_sparql
from kgstore.sparql.writer import FactWriter, assign_graph
from kgstore.store.generation import Graph, is_reserved_graph
lazy from kgstore.sparql.diagnosis import diagnose_syntax_error

_CELL_FUNCTION = NamedNode("urn:kgstore:update:cell")
_ROW_VARIABLE, _SOLUTION_VARIABLE = (f"?{name}{secrets.token_hex(8)}" for name in ("row", "solution"))
# For an update that Oxigraph accepts although the standard does not, such as "CLEAR GRAPHex:g".
_TOKENIZATION_MESSAGE = "This update cannot be split into clauses. Put spaces between its keywords and names."


class Operation(NamedTuple):
    """One operation of an update."""

    prologue: str  # the PREFIX, BASE and VERSION declarations in effect
    elements: list[str]  # at the top level: keywords in upper case, graph names as written, and whole { blocks }


def split_operations(update: str, base_iri: str) -> list[Operation]:
    """Split `update` at its top-level semicolons. Raise `InputError` for a syntax error."""
    check_nesting_depth(update)
    update = normalize_spelling(update)
    if (keyword := get_first_keyword(update)) in QUERY_KEYWORDS:
        raise InputError(f"{keyword} starts a query, not an update. Use 'kgstore query', or the parameter 'query'.")
    top_level_elements = list(_iter_top_level_elements(update))
    if _find_syntax_error(update, base_iri, top_level_elements):
        raise diagnose_syntax_error(update, base_iri, _find_syntax_error)
    operations, elements, prologue = [], list[str](), ""
    for element in (*top_level_elements, ";"):
        if isinstance(element, re.Match):
            prologue += element[0] + "\n"
        elif element != ";":
            elements.append(element)
        elif elements:
            operations.append(Operation(prologue, elements))
            elements = []
    return operations


def _find_syntax_error(
    update: str, base_iri: str | None, elements: list[str | re.Match[str]] | None = None
) -> ParseFailure | None:
    """Parse `update`, whose top-level `elements` the caller may know, with all declarations moved to its start.

    Oxigraph accepts declarations only before the first operation, although the standard allows them before each.
    """
    offset = len(get_prologue(update))
    parts, declarations = [update[:offset]], []
    for element in elements or _iter_top_level_elements(update):
        if isinstance(element, re.Match) and element.start() >= offset:
            declarations.append(element[0])
            parts += [update[offset : element.start()], " " * len(element[0])]
            offset = element.end()
    return find_update_error("".join(parts) + update[offset:], base_iri, " ".join(declarations))


def _iter_top_level_elements(update: str) -> Iterator[str | re.Match[str]]:
    """Yield the `Operation.elements` and semicolons of `update` as strings, and each declaration as its match."""
    depth = block_start = declaration_end = 0
    is_operation_start = True
    for token in tokenize_sparql(update):
        text = token[0]
        if token.start() < declaration_end:
            continue
        if is_operation_start and (declaration := DECLARATION_PATTERN.match(update, token.start())):
            declaration_end = declaration.end()
            yield declaration
            continue
        is_operation_start = text == ";" and not depth
        if text == "{":
            block_start, depth = block_start if depth else token.start(), depth + 1
        elif text == "}":
            depth -= 1
            if not depth:
                yield update[block_start : token.end()]
        elif not depth:
            yield get_symbol(token)


class UpdateExecutor:
    """Executes operations through `writer`. `update` supplies the base IRI, the dataset and the allowed URLs."""

    def __init__(self, context: QueryContext, writer: FactWriter, update: Query) -> None:
        self._context, self._writer, self._update = context, writer, update
        self._router = GraphRouter(writer.transaction)
        self._prologue, self._is_silent = "", False  # of the current operation

    def execute_operation(self, operation: Operation) -> None:
        """Apply `operation` to the writer's transaction."""
        self._prologue, self._is_silent = operation.prologue, "SILENT" in operation.elements
        self._router.start_operation()
        elements = [element for element in operation.elements if element not in ("SILENT", "GRAPH")]
        writer = self._writer
        match elements:
            case ["INSERT", "DATA", block]:
                quads = self._run_in_scratch_store(f"INSERT DATA {block}")
                writer.add_quads(self._router.route_insertions(quads) if self._needs_routing() else quads)
            case ["DELETE", "DATA", block]:
                quads = self._run_in_scratch_store(f"INSERT DATA {block}")
                writer.remove_quads(set(self._router.route_deletions(quads, None)) if self._needs_routing() else quads)
            case ["DELETE", "WHERE", block]:
                self._execute_modify(["DELETE", block, "WHERE", block])
            case ["WITH" | "DELETE" | "INSERT", *_]:
                self._execute_modify(elements)
            case ["LOAD", url]:
                self._execute_load(url, DefaultGraph())
            case ["LOAD", url, "INTO", name]:
                self._execute_load(url, self._resolve_graph(name))
            case ["CREATE", name]:
                # The standard lets an existing graph succeed, and rdflib's `add_graph` depends on that.
                writer.create_graph(self._resolve_graph(name))
            case ["CLEAR" | "DROP" as keyword, target]:
                for graph in self._resolve_existing_graphs(target):
                    (writer.clear_graph if keyword == "CLEAR" else writer.drop_graph)(graph)
            case ["ADD" | "COPY" | "MOVE" as keyword, source, "TO", target]:
                for graph in self._resolve_existing_graphs(source):
                    self._execute_transfer(keyword, graph, self._resolve_graph(target))
            case _:
                raise InputError(_TOKENIZATION_MESSAGE)

    def _execute_modify(self, elements: list[str]) -> None:
        """Execute `[WITH] [DELETE] [INSERT] [USING [NAMED]] WHERE`: select the solutions once, then apply templates."""
        clauses: dict[str, list[str]] = {name: [] for name in ("WITH", "DELETE", "INSERT", "USING", "NAMED", "WHERE")}
        for keyword, argument in pairwise(elements):
            if keyword in clauses and argument != "NAMED":
                clauses[keyword].append(argument)
            elif keyword not in clauses and argument not in clauses:
                raise InputError(_TOKENIZATION_MESSAGE)
        if not clauses["WHERE"]:
            raise InputError(_TOKENIZATION_MESSAGE)
        query = self._update._replace(text=f"{self._prologue}SELECT * {clauses['WHERE'][0]}")
        using_graphs, named_graphs, with_graphs = (
            list(resolve_iris(self._prologue, names, query.base_iri).values()) if names else []
            for names in (clauses["USING"], clauses["NAMED"], clauses["WITH"])
        )
        request = None
        if query.default_graphs or query.named_graphs:
            if using_graphs or named_graphs or with_graphs:
                raise InputError("USING and WITH cannot be combined with using-graph-uri or using-named-graph-uri.")
            request = DatasetRequest([*map(parse_iri, query.default_graphs)], [*map(parse_iri, query.named_graphs)])
        elif using_graphs or named_graphs:
            request = DatasetRequest(using_graphs, named_graphs)
        elif with_graphs:
            request = DatasetRequest(with_graphs)
        template_variables = {
            token[0][1:]
            for template in clauses["DELETE"] + clauses["INSERT"]
            for token in tokenize_sparql(template)
            if token.lastgroup == "variable"
        }
        with evaluate_query(self._context, query, self._writer.transaction, request) as solutions:
            assert isinstance(solutions, QuerySolutions)
            pattern, functions = _build_replay_pattern(solutions, template_variables)
        needs_routing = not with_graphs and self._needs_routing()

        def instantiate_template(keyword: str) -> Iterable[Quad]:
            if not clauses[keyword]:
                return ()
            with_clause = f"WITH {with_graphs[0]} " if with_graphs else ""
            template, where_clause = clauses[keyword][0], pattern
            if needs_routing and clauses["DELETE"]:
                template = _assign_solution_graph(template)
                graph = f'IRI(CONCAT("{SOLUTION_GRAPH_PREFIX}", STR({_ROW_VARIABLE})))'
                where_clause += f" BIND ({graph} AS {_SOLUTION_VARIABLE})"
            return self._run_in_scratch_store(f"{with_clause}INSERT {template} WHERE {{ {where_clause} }}", functions)

        deleted_quads, inserted_quads = instantiate_template("DELETE"), instantiate_template("INSERT")
        if needs_routing:
            deleted_quads = set(self._router.route_deletions(deleted_quads, request and request.default_graphs))
            inserted_quads = set(self._router.route_insertions(inserted_quads))
        self._writer.remove_quads(quad for quad in deleted_quads if quad not in inserted_quads)
        self._writer.add_quads(inserted_quads)

    def _needs_routing(self) -> bool:
        """Return whether the default graph includes named graphs."""
        graphs = self._writer.transaction.rdf.named_graphs()
        return not (self._update.strict_dataset or all(map(is_reserved_graph, graphs)))

    def _execute_transfer(self, keyword: str, source: Graph, target: Graph) -> None:
        """Execute ADD, COPY or MOVE."""
        if source != target:
            if keyword != "ADD":
                self._writer.clear_graph(target)
            self._writer.create_graph(target)
            self._writer.add_quads(assign_graph(target, self._writer.iter_quads(source)))
            if keyword == "MOVE":
                self._writer.drop_graph(source)

    def _execute_load(self, url: str, graph: Graph) -> None:
        try:
            loaded_quads = self._run_in_scratch_store(f"LOAD {url}")
        except (RuntimeError, OSError, SyntaxError, ValueError) as error:
            if not self._is_silent:
                raise RemoteError(f"LOAD {url} failed: {error}") from None
        else:
            self._writer.add_quads(assign_graph(graph, loaded_quads))

    def _resolve_existing_graphs(self, target: str) -> list[Graph]:
        """Return the graphs that `target` denotes. ALL and NAMED exclude predictions, which go with their facts."""
        if target in ("ALL", "NAMED"):
            return self._writer.transaction.fact_graphs[0 if target == "ALL" else 1 :]  # the default graph is first
        if self._writer.has_graph(graph := self._resolve_graph(target)):
            return [graph]
        if not self._is_silent:
            raise InputError(f"The graph {graph} does not exist.")
        return []

    def _resolve_graph(self, name: str) -> Graph:
        """Resolve DEFAULT, a prefixed name or an IRI."""
        if name == "DEFAULT":
            return DefaultGraph()
        return resolve_iris(self._prologue, [name], self._update.base_iri)[name]

    def _run_in_scratch_store(self, operation: str, functions: dict[NamedNode, SparqlFunction] | None = None) -> Store:
        """Run `operation` on an empty store, and return that store."""
        store, text, base_iri = Store(), self._prologue + operation, self._update.base_iri
        check_remote_calls(text, self._update.allow_service, base_iri, find_update_error)
        store.update(text, base_iri=base_iri, prefixes=PREFIXES, custom_functions=functions)
        return store


def _assign_solution_graph(template: str) -> str:
    """Enclose the triples that `template` has outside GRAPH blocks in `GRAPH _SOLUTION_VARIABLE { ... }`."""
    tokens, block_start = list(tokenize_sparql(template)), f" GRAPH {_SOLUTION_VARIABLE} {{ "
    insertions = [Insertion(1, block_start), Insertion(len(template) - 1, " } ")]
    for start, end in match_brackets(tokens).items():
        if start and tokens[start][0] == "{":
            last_token = tokens[end + 1] if tokens[end + 1][0] == "." else tokens[end]
            insertions += [Insertion(tokens[start - 2].start(), " } "), Insertion(last_token.end(), block_start)]
    return apply_insertions(template, insertions)


def _build_replay_pattern(
    solutions: QuerySolutions, variable_names: set[str]
) -> tuple[str, dict[NamedNode, SparqlFunction]]:
    """Build a graph pattern that reproduces `solutions` for `variable_names` in any store, and the function it calls.

    VALUES cannot contain blank nodes, so the pattern lists only row numbers, and a custom function returns each term.
    """
    variables = [variable for variable in solutions.variables if variable.value in variable_names]
    table = [[solution[variable] for variable in variables] for solution in solutions]
    bind_clauses = " ".join(
        f"BIND ({_CELL_FUNCTION}({_ROW_VARIABLE}, {column}) AS {variable})" for column, variable in enumerate(variables)
    )
    pattern = f"VALUES {_ROW_VARIABLE} {{ {' '.join(map(str, range(len(table))))} }} {bind_clauses}"
    return pattern, {_CELL_FUNCTION: lambda row, column: table[int(row.value)][int(column.value)]}
