"""The names under which the shared modules of this package read stored data."""

# A topic of the ledger's metadata: by task, the JSON list of the IRIs that `Task.get_predicates` gave its served model.
SELECTED_PREDICATES_TOPIC = "selected predicates"
