"""An event log as its source wrote it into the ledger, block by block, so that an append can rewrite few blocks."""

from kgstore.mapping.logs import EVENT_TYPE_SEGMENT, OBJECT_EVENT_SEGMENT, mint_log_iri
from kgstore.mapping.ntriples import parse_text
from kgstore.mapping.stored_logs import CaseReader, has_objects
from kgstore.mapping.vocabulary import KG, RDFS
from kgstore.readers.event_logs.event_log import Case
from kgstore.readers.event_logs.object_centric import ObjectCentricLog
from kgstore.store import Generation, Source
from kgstore.store.quad_block import QuadBlock


class LedgerLog:
    """The log of `source`, without the changes that updates or review decisions have made to its facts."""

    def __init__(self, generation: Generation, source: Source) -> None:
        self.blocks = generation.ledger.read_compressed_blocks(source)  # by block id
        self.activities_by_type: dict[str, str] = {}  # by the N-Triples term of the event type
        self.is_object_centric = False
        object_event_prefix = f"{mint_log_iri(generation.manifest.base, source)}{OBJECT_EVENT_SEGMENT}/"
        for compressed_block in self.blocks.values():
            block = compressed_block.decompress()
            self.is_object_centric |= has_objects(block) or block.may_mention(object_event_prefix)
            if block.has_object(KG.EventType):
                labels = block.group_by_predicate()[str(RDFS.label)]
                self.activities_by_type |= {
                    subject: parse_text(label) for subject, label in labels if f"/{EVENT_TYPE_SEGMENT}/" in subject
                }
        self._reader = CaseReader(generation, activities_by_type=self.activities_by_type)

    def read_quads(self) -> QuadBlock:
        """Return all the blocks as one."""
        return QuadBlock.concatenate(block.decompress() for block in self.blocks.values())

    def read_object_log(self) -> ObjectCentricLog:
        """Return the whole log, which must be object-centric."""
        return self._reader.read_object_log(self.read_quads())

    def read_cases_by_block(self, case_iris: set[str] | None) -> dict[int, list[Case]]:
        """Return, by block id, all cases of each block that holds one of `case_iris`, or with None any case."""
        blocks = ((block_id, block.decompress()) for block_id, block in self.blocks.items())
        return {
            block_id: self._reader.read_cases(block)
            for block_id, block in blocks
            if any(case_iris is None or iri in case_iris for iri in block.list_instances(KG.Case))
        }
