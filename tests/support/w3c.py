"""Read the manifests of the W3C SPARQL 1.1 test suites."""

from pathlib import Path

from pyoxigraph import NamedNode, Quad, parse
from rdflib import RDF, RDFS, Graph, Namespace, URIRef
from rdflib.resource import Resource

BASE = "http://suite.example/"
MF = Namespace("http://www.w3.org/2001/sw/DataAccess/tests/test-manifest#")
QT = Namespace("http://www.w3.org/2001/sw/DataAccess/tests/test-query#")
UT = Namespace("http://www.w3.org/2009/sparql/tests/test-update#")
HT = Namespace("http://www.w3.org/2011/http#")
CNT = Namespace("http://www.w3.org/2011/content#")


class W3cSuites:
    """The test suites that are extracted in `directory`."""

    def __init__(self, directory: Path):
        self.directory = directory
        self._entries = [
            entry for manifest in sorted(directory.glob("*/manifest*.ttl")) for entry in self._read_manifest(manifest)
        ]

    def list_entries(self, *test_types):
        """List the entries of `test_types` that have an action. The deprecated http-rdf-update suite has only prose."""
        matching_entries = (
            entry for entry in self._entries if entry.value(RDF.type).identifier in map(MF.term, test_types)
        )
        return [entry for entry in matching_entries if entry.value(MF.action) is not None]

    def get_path(self, file):
        return self.directory / file.identifier.removeprefix(BASE)

    def read_sparql(self, file):
        """Return the text of `file` after a BASE declaration, since the protocol has no parameter for the base."""
        return f"BASE <{file.identifier}>\n{self.get_path(file).read_text(encoding='utf-8')}"

    def read_dataset(self, node):
        """Return the initial quads of the action `node`, or the expected quads of the result `node`."""
        graphs = [(file, None) for predicate in (QT.data, UT.data) for file in node.objects(predicate)]
        graphs += [(file, NamedNode(file.identifier)) for file in node.objects(QT.graphData)]
        graphs += [
            (named_graph.value(UT.graph), NamedNode(named_graph.value(RDFS.label)))
            for named_graph in node.objects(UT.graphData)
        ]
        return [
            Quad(*quad.triple, name)
            for file, name in graphs
            for quad in parse(path=self.get_path(file), base_iri=file.identifier, rename_blank_nodes=True)
        ]

    def _read_manifest(self, manifest):
        graph = Graph().parse(manifest, publicID=URIRef(BASE + manifest.relative_to(self.directory).as_posix()))
        return [entry for head in graph.objects(None, MF.entries) for entry in read_list(Resource(graph, head))]


def read_list(head):
    """Return the members of the RDF list `head`, which may be None."""
    return [Resource(head.graph, item) for item in head.graph.items(head.identifier)] if head else []


def get_entry_name(entry):
    """Return the name of `entry` as "suite/test"."""
    return "/".join(entry.identifier.replace("/manifest#", "/").split("/")[-2:])
