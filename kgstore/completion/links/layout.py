"""The names under which a fitted link model stores its arrays and metadata. Changing one needs a store migration."""

from collections.abc import Callable
from typing import NamedTuple

from kgstore.completion.fitted import Fitted, add_prefix
from kgstore.ml.arrays import Arrays
from kgstore.runtime.record_layout import RecordLayout


class ArrayGroup(NamedTuple):
    """A record of arrays, each of which is stored as `<prefix>.<stored name>`."""

    prefix: str
    fields: RecordLayout

    def to_arrays(self, record: object) -> Arrays:
        """Return the arrays of `record`, keyed by their full stored names."""
        return add_prefix(self.prefix, self.fields.to_stored(record))

    def load_record[Record](self, record_type: Callable[..., Record], fitted: Fitted) -> Record:
        """Build a `record_type` from this group's arrays in `fitted`."""
        return self.fields.from_stored(record_type, fitted.get_arrays(self.prefix))


_ADJACENCY = RecordLayout(
    entity_starts="entity_starts", group_steps="group_steps", group_starts="group_starts", targets="targets"
)
_CSR_MATRIX = RecordLayout(indptr="indptr", indices="indices", data="data")

# Every method stores these.
FACT_GRAPH = ArrayGroup("facts", _ADJACENCY)
GAPS = ArrayGroup(
    "gaps",
    RecordLayout(
        slot_keys="slot_keys",
        values="values",
        probabilities="probabilities",
        missing_shares="missing_shares",
        relation_rates="relation_rates",
    ),
)
NUMBERS = ArrayGroup("numbers", RecordLayout(predicates="predicates", entities="entities", values="values"))
IDENTITY = ArrayGroup(
    "identity", RecordLayout(subjects="subjects", values="values", probabilities="probabilities", rules="rules")
)
IDENTITY_FACTS = "identity_facts"

# The methods `rules` and `ranker` store these.
INTERVALS = ArrayGroup(
    "intervals", RecordLayout(predicates="predicates", lower_bounds="lower_bounds", upper_bounds="upper_bounds")
)
RULE_GRAPH = ArrayGroup("graph", _ADJACENCY)
BODY_PATTERNS = ArrayGroup(
    "body_patterns",
    RecordLayout(
        first_steps="first_steps",
        second_steps="second_steps",
        constants="constants",
        member_starts="member_starts",
        members="members",
        entity_starts="entity_starts",
        entity_patterns="entity_patterns",
    ),
)
PATH_RULES = ArrayGroup(
    "path_rules",
    RecordLayout(
        head_starts="head_starts", bodies="bodies", confidences="confidences", walk_confidences="walk_confidences"
    ),
)
CONSTANT_RULES = ArrayGroup(
    "constant_rules",
    RecordLayout(
        heads="heads",
        constants="constants",
        patterns="patterns",
        confidences="confidences",
        pca_confidences="pca_confidences",
        head_starts="head_starts",
        pattern_order="pattern_order",
        sorted_patterns="sorted_patterns",
    ),
)

# Only the method `ranker` stores these.
NEIGHBOURS = ArrayGroup(
    "neighbours",
    RecordLayout(
        starts="starts",
        entities="entities",
        measures="measures",
        similarities="similarities",
        reverse_starts="reverse_starts",
        reverse_entities="reverse_entities",
        reverse_entries="reverse_entries",
    ),
)
EASE_WEIGHTS = "ease.weights"
NAME_TFIDF = ArrayGroup("name_tfidf", _CSR_MATRIX)
NAME_TOKENS = "name_tokens"
NAME_POSTINGS = ArrayGroup("name_postings", _CSR_MATRIX)
COOCCURRENCE = ArrayGroup(
    "cooccurrence",
    RecordLayout(events="events", steps="steps", values="values", log_odds="log_odds", ridge_scores="ridge_scores"),
)

# The entry "confidence" of `Fitted.meta`, and an element of its entry "key_rules".
KEY_RULE = RecordLayout(
    text="text", sparql="sparql", support="support", body_count="body_count", count_sparql="count_sparql"
)
CONFIDENCE_MODEL = RecordLayout(weights="weights", steps="steps", max_confidence="max_confidence", curves="curves")
