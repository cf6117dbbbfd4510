"""The file names and keys of the current store format. To change one, raise `FORMAT_VERSION` and add a migration.

kgstore.json          the format version
CURRENT               the id of the current generation
write.lock            held by the one process that is writing
tokens.json           the names, roles and hashes of the server's tokens; absent until one is added
generations/000007/   the state of the store after one write; it never changes
  manifest.json       what created the generation
  graph/              the Oxigraph database
  ledger.sqlite       the loaded sources, and key-value metadata
  entailed/           a cache that readers write, see `kgstore.validation.entailment.cache`
  artifacts/          files that later generations share through hard links
    packs/            the compressed quads of each source
    indexes/          data derived from the facts, so that readers need not scan them
    models/           fitted models, whose names `kgstore.predictions.layout` declares
"""

from kgstore.runtime.record_layout import RecordLayout

FORMAT_VERSION = 2

# In the store's directory.
FORMAT_FILE = "kgstore.json"
CURRENT_FILE = "CURRENT"
LOCK_FILE = "write.lock"
TOKENS_FILE = "tokens.json"
GENERATIONS_DIRECTORY = "generations"
RESTORE_DIRECTORY_PREFIX = "restoring."  # of the temporary copy that a restore makes

# In a generation's directory.
MANIFEST_FILE = "manifest.json"
DATABASE_DIRECTORY = "graph"
LEDGER_FILE = "ledger.sqlite"
ARTIFACT_DIRECTORY = "artifacts"
ENTAILMENT_DIRECTORY = "entailed"

# In the artifact directory.
PACK_DIRECTORY = "packs"
INDEX_DIRECTORY = "indexes"

# In the index directory.
STATISTICS_FILE = "statistics.json"
TERM_COUNTS_FILE = "statistics.{dimension}"
LABEL_SEGMENT_FILE = "labels.{number}"
OVERLAPPING_GRAPHS_FILE = "overlapping.json"
TICKET_QUEUE_FILE = "tickets.sqlite"
OUTDATED_CONCEPTS_FILE = "outdated-concepts"  # empty; a migration leaves it for `kgstore.jobs.upgrade`
LOG_SUMMARY_FILE = "log.{digest}"

# Topics of the ledger's metadata.
SAVED_OPTIONS_TOPIC = "options"  # by collection: its load options, as JSON
SECRET_TOPIC, SECRET_KEY = "secret", "pseudonyms"  # the store's key for pseudonyms and tombstones
TOMBSTONES_TOPIC = "erased"  # the keys are hashes of purged data
EDITED_LOGS_TOPIC = "edited"  # the keys are IRIs of logs that something other than their source wrote to
OVERLAPPING_SOURCES_TOPIC = "overlaps"  # the keys are RDF sources that mention loaded models, logs or tickets
ORIGINS_TOPIC = "origins"  # by source: the absolute path of the file that it was last loaded from
TICKET_ORIGINS_TOPIC = "ticket origins"  # the same for a table of tickets, as hashes, since a table is not a source

# The blocks of the quads that updates inserted. A bucket index is the CRC-32 of the subject, modulo the count.
INSERTED_COLLECTION, INSERTED_BUCKET_PATH, INSERTED_BUCKET_COUNT = "", "inserted:{index}", 256

MANIFEST_LAYOUT = RecordLayout(
    id="id",
    token="token",
    time="time",
    action="action",
    description="description",
    base="base",
    rollback_target="rollback_target",
    revisions="revisions",
    uncompacted_quad_count="uncompacted_quad_count",
    small_file_count="small_file_count",
)
STATISTICS_LAYOUT = RecordLayout(deltas="changes", triple_count="triples")

LEDGER_SCHEMA = """
CREATE TABLE IF NOT EXISTS source (
    collection TEXT, path TEXT, kind TEXT, digest TEXT, sketch BLOB, PRIMARY KEY (collection, path)
) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS block (collection TEXT, path TEXT, role TEXT, pack TEXT, start INTEGER, size INTEGER);
CREATE INDEX IF NOT EXISTS block_by_source ON block (collection, path);
CREATE INDEX IF NOT EXISTS source_by_kind ON source (kind, collection);
CREATE TABLE IF NOT EXISTS note (topic TEXT, key TEXT, value TEXT, PRIMARY KEY (topic, key)) WITHOUT ROWID;
"""
