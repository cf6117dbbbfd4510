"""The names under which the records of this task are stored in a fitted model. A change here needs a migration."""

from kgstore.runtime.record_layout import RecordLayout

NODE_TABLE_LAYOUT = RecordLayout(
    labels="labels",
    models="models",
    model_starts="model_starts",
    successor_starts="successor_starts",
    successors="successors",
    predecessor_starts="predecessor_starts",
    predecessors="predecessors",
    label_starts="label_starts",
    nodes_by_label="nodes_by_label",
    copy_counts="copy_counts",
)
VOCABULARY_LAYOUT = RecordLayout(hashes="hashes", idf="idf")
TEXT_VECTORS_LAYOUT = RecordLayout(starts="starts", ngrams="ngrams", weights="weights", styles="styles")
VARIANTS_LAYOUT = RecordLayout(labels="labels", similarities="similarities")
POSTINGS_LAYOUT = RecordLayout(starts="starts", values="models")
