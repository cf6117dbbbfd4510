"""The search page: text search over the labels and ids of the facts and of the ontology."""

from collections.abc import Iterator
from itertools import islice

from pyoxigraph import NamedNode

from kgstore.jobs.context import WorkerContext
from kgstore.jobs.pages.display_names import get_name_resolver
from kgstore.jobs.pages.page import PAGE_SIZE, Page
from kgstore.mapping.concepts import CONCEPT_KINDS
from kgstore.mapping.iris import is_iri, mint_concept_iri
from kgstore.mapping.text_search import TextSearch, iter_unique
from kgstore.mapping.vocabulary import RDF
from kgstore.store.generation import Resource


def build_search_page(context: WorkerContext, query: str, page_number: int) -> Page:
    """Build page `page_number` of the resources that match the text `query`, each with the name of its class."""
    names = get_name_resolver(context)
    matches = iter_unique(_iter_matches(context, query))
    resources = list(islice(matches, (page_number - 1) * PAGE_SIZE, page_number * PAGE_SIZE + 1))
    results = []
    for resource in resources[:PAGE_SIZE]:
        rdf_class = (source := names.find_source(resource)) and source.get_fact_value(resource, RDF.type)
        results.append((names.get_name(resource), names.get_name(rdf_class).text if rdf_class else ""))
    return Page("search.html", {"results": results, "has_next_page": len(resources) > PAGE_SIZE})


def _iter_matches(context: WorkerContext, query: str) -> Iterator[Resource]:
    """Yield exact matches of an IRI or a concept first, then label matches in the facts, then in the ontology."""
    snapshot, ontology = context.snapshot, get_name_resolver(context).ontology
    if not query.strip():
        return
    concept_iris = [mint_concept_iri(snapshot.manifest.base, kind.path_segment, query) for kind in CONCEPT_KINDS]
    exact_matches = (NamedNode(iri) for iri in (query.strip("<> "), *concept_iris) if is_iri(iri))
    yield from filter(snapshot.has_fact, exact_matches)
    yield from context.text_search.iter_label_matches(query)
    ontology_search = context.get_or_compute(TextSearch, lambda: TextSearch(ontology, has_label_index=False))
    yield from ontology_search.iter_label_matches(query)
