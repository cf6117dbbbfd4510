"""Exporting a stored process model as a BPMN file."""

from pyoxigraph import NamedNode

from kgstore.mapping import iris
from kgstore.mapping.models import ORIGINAL_FILE_ROLE
from kgstore.mapping.provenance import find_source
from kgstore.mapping.stored_models import read_stored_model
from kgstore.mapping.vocabulary import RDFS
from kgstore.readers.models.bpmn import read_bpmn
from kgstore.readers.models.bpmn_patch import patch_node_names
from kgstore.readers.models.bpmn_writer import serialize_bpmn
from kgstore.store import Generation
from kgstore.text.labels import normalize_whitespace


def export_bpmn(generation: Generation, iri: str) -> bytes:
    """Return the BPMN file that the model `iri` was loaded from, with the current names of its nodes.

    For a model that was loaded from another format, a new BPMN file is generated.
    """
    source = find_source(generation, iri)
    if not (blocks := source and generation.ledger.read_compressed_blocks(source, ORIGINAL_FILE_ROLE)):
        return serialize_bpmn(read_stored_model(generation, NamedNode(iri)))
    original_file = next(iter(blocks.values())).decompress_bytes()
    new_names = {}
    for node in read_bpmn(original_file).nodes:
        facts = generation.iter_facts(NamedNode(iris.mint_part_iri(iri, node.id)), RDFS.label)
        if names := {normalize_whitespace(getattr(quad.object, "value", None)) for quad in facts} - {node.name, None}:
            new_names[node.id] = min(filter(None, names))
    return patch_node_names(original_file, new_names)
