"""Load process models. They typically come as many small files, which are batched and read in parallel."""

import hashlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from typing import NamedTuple

from kgstore.errors import InputError
from kgstore.facts.change import SourceContent
from kgstore.facts.tombstones import get_model_identities
from kgstore.loading.context import LoadContext, ReadStatistics, TombstoneFilter
from kgstore.loading.inputs import InputFile
from kgstore.loading.sketch import compute_sketch
from kgstore.mapping.models import MODELS, ORIGINAL_FILE_ROLE, serialize_model
from kgstore.readers.limits import MEGABYTE
from kgstore.readers.models.bpmn import read_bpmn
from kgstore.readers.models.epml import read_epml
from kgstore.readers.models.json_graphs import read_json_graphs
from kgstore.readers.models.pnml import read_pnml
from kgstore.readers.models.process_model import ProcessModel, describe_dangling_flows
from kgstore.readers.models.signavio import read_sap_sam, read_signavio
from kgstore.readers.privacy import mask_model, mask_xml
from kgstore.runtime.parallel import map_parallel
from kgstore.store import SourceRecord
from kgstore.store.quad_block import QuadBlock, compress_bytes
from kgstore.text.labels import compute_label_key

_READERS_BY_FORMAT: dict[str, Callable[[bytes], list[ProcessModel]]] = {
    "bpmn": lambda content: [read_bpmn(content)],
    "pnml": read_pnml,
    "epml": read_epml,
    "signavio": read_signavio,
    "sap-sam": read_sap_sam,
    "graphs": read_json_graphs,
}
_BATCH_BYTES = MEGABYTE


@dataclass
class _ModelFile:
    """Everything that a worker needs to read one file."""

    file: InputFile  # without its stream
    format_name: str
    record: SourceRecord  # without its sketch
    content: bytes
    should_mask: bool


class _ReadResult(NamedTuple):
    file: InputFile
    format_name: str
    content: SourceContent | InputError
    statistics: ReadStatistics


def load_models(context: LoadContext, files: Iterable[tuple[InputFile, str]]) -> Iterator[SourceContent]:
    """Yield the content of each changed file among `files`, which are `(file, format name)` pairs, in order."""
    read_batch = partial(_read_model_batch, context.base_iri, context.tombstone_filter)
    results = chain.from_iterable(map_parallel(read_batch, _iter_batches(context, files)))
    for file, format_name, content, statistics in results:
        if isinstance(content, InputError):
            context.record_error(file, content)
        elif statistics.record_counts["models"]:
            yield from context.emit_content(file, format_name, content, statistics)
        elif statistics.matched_tombstones:
            context.record_file(file, "purged", statistics)
        elif file.is_explicit:
            context.record_error(file, InputError("the file contains no BPMN model, EPC or Petri net"))
        else:
            context.summary.skipped_files.append(file.display_path)


def _iter_batches(context: LoadContext, files: Iterable[tuple[InputFile, str]]) -> Iterator[list[_ModelFile]]:
    """Read `files` into memory, and yield the changed ones in batches of about `_BATCH_BYTES`."""
    batch, batch_bytes = [], 0
    for file, format_name in files:
        collection = context.get_collection(file)
        try:
            content = file.read_content()
        except InputError as error:
            context.record_error(file, error)
            continue
        digest = collection.compute_digest(hashlib.sha256((file.title or "").encode() + content).hexdigest(), ("mask",))
        if source := context.resolve_source(file, digest, keep_existing=context.options.append):
            record, should_mask = SourceRecord(source, MODELS, digest, b""), bool(collection.read_options.mask)
            batch.append(_ModelFile(replace(file, stream=None), format_name, record, content, should_mask))
            batch_bytes += len(content)
        if batch_bytes >= _BATCH_BYTES:
            yield batch
            batch, batch_bytes = [], 0
    if batch:
        yield batch


def _read_model_batch(base_iri: str, tombstone_filter: TombstoneFilter, batch: list[_ModelFile]) -> list[_ReadResult]:
    """Convert each file in `batch` to compressed quads, or to its error. This runs in a worker."""
    results = []
    for model_file in batch:
        statistics = ReadStatistics()
        content: SourceContent | InputError
        try:
            content = _read_model_file(base_iri, tombstone_filter, model_file, statistics)
        except InputError as error:
            content = error
        results.append(_ReadResult(model_file.file, model_file.format_name, content, statistics))
    return results


def _read_model_file(
    base_iri: str, tombstone_filter: TombstoneFilter, model_file: _ModelFile, statistics: ReadStatistics
) -> SourceContent:
    # A BPMN file is also stored verbatim, for export. So the file itself must be masked, not just its model.
    record, is_bpmn = model_file.record, model_file.format_name == "bpmn"
    content = mask_xml(model_file.content) if model_file.should_mask and is_bpmn else model_file.content
    models = tombstone_filter.filter_records(
        _READERS_BY_FORMAT[model_file.format_name](content),
        lambda model: get_model_identities(record.source, model.key, record.digest),
        statistics,
    )
    for model in models:
        model.name = model_file.file.title or model.name
        if model_file.should_mask:
            mask_model(model)
    statistics.record_counts["models"] = len(models)
    statistics.notes += describe_dangling_flows(models)
    sketch = compute_sketch(compute_label_key(node.name) for model in models for node in model.nodes if node.name)
    blocks = [
        statistics.count_and_compress(QuadBlock.from_text(serialize_model(model, base_iri, record.source)))
        for model in models
    ]
    attachments = {ORIGINAL_FILE_ROLE: compress_bytes(content)} if is_bpmn else {}
    return SourceContent(replace(record, sketch=sketch), blocks, attachments)
