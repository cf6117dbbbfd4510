"""The stored names of the records in these tasks' models. Changing one requires a new store format and a migration."""

from kgstore.runtime.record_layout import RecordLayout

# next-event
COUNTS_LAYOUT = RecordLayout(keys="keys", cumulative_counts="cumulative_counts")
SCHEMA_LAYOUT = RecordLayout(
    categorical_attributes="categories",
    numeric_bin_edges="numbers",
    has_times="has_times",
    has_resources="has_resources",
    has_lifecycles="has_lifecycles",
)

# connector
SCORER_LAYOUT = RecordLayout(term_weights="term_weights", coefficients="coefficients")
EXAMPLES_LAYOUT = RecordLayout(indptr="indptr", indices="indices", data="data")
NET_LAYOUT = RecordLayout(place_count="places", transitions="transitions", initial_marking="start", final_marking="end")
