"""Helpers that fetch and inspect HTML pages, and validate BPMN documents."""

from functools import cache
from urllib.parse import urlencode

from lxml import etree, html

from kgstore.readers.models.bpmn import read_bpmn
from support.tree import ROOT

EXAMPLE_DIRECTORY = ROOT / "examples" / "bpmn-js"
ACCEPT_HTML = {"Accept": "text/html"}


def build_resource_path(iri, **parameters):
    """Return the path of the page of `iri`, with the query `parameters`."""
    return "/resource?" + urlencode({"iri": iri, **parameters})


def fetch_page(server, path, status=200, **options):
    """Get `path` as HTML, assert that the response has `status`, and return the parsed document."""
    response = server.get(path, headers=ACCEPT_HTML | options.pop("headers", {}), **options)
    assert response.status_code == status, (path, response.text[-2000:])
    return html.fromstring(response.text)


def extract_texts(document, xpath):
    """Return the whitespace-normalised text of each element that `xpath` selects."""
    return [" ".join(element.text_content().split()) for element in document.xpath(xpath)]


def find_first_iri(server, pattern):
    """Return the smallest value of `?iri` in the graph pattern `pattern`."""
    return server.select(f"SELECT ?iri {{ {pattern} }} ORDER BY ?iri LIMIT 1")[0]["iri"]


def find_top_prediction(server, predicate, variable="?iri"):
    """Return the most confident prediction for `predicate`, or its subject if `variable` is "?subject"."""
    pattern = f"?iri rdf:predicate {predicate} ; kg:confidence ?confidence ; rdf:subject ?subject"
    query = f"SELECT {variable} {{ GRAPH <urn:kgstore:graph:predictions> {{ {pattern} }} }}"
    return server.select(query + " ORDER BY DESC(?confidence) ?iri LIMIT 1")[0][variable[1:]]


@cache
def _load_bpmn_schema():
    return etree.XMLSchema(file=str(EXAMPLE_DIRECTORY / "node_modules/bpmn-moddle/resources/bpmn/xsd/BPMN20.xsd"))


def validate_bpmn(content):
    """Assert that `content` fits the OMG schema, has no dangling reference, and is fully drawn. Return its model."""
    root = etree.fromstring(content)
    _load_bpmn_schema().assertValid(root)
    references = root.xpath("//@sourceRef | //@targetRef | //@bpmnElement | //@attachedToRef | //@default")
    references += [element.text for element in root.iter("{*}incoming", "{*}outgoing", "{*}flowNodeRef")]
    assert set(references) <= set(root.xpath("//@id"))
    model = read_bpmn(content)
    assert model.nodes
    assert all(node.bounds for node in model.nodes) and all(flow.waypoints for flow in model.flows)
    return model
