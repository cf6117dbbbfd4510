"""The names under which this package stores its data. Changing one requires a new store format and a migration."""

from kgstore.runtime.record_layout import RecordLayout

# Paths under a generation's artifact directory.
MODELS_DIRECTORY = "models"  # holds TASK/METHOD/, with a card and the files of `Fitted`
CARD_FILE = "card.json"
OUTDATED_MODEL_REVISION = "model layout"  # among a card's input revisions, if a migration could not convert the model
SERVED_METHOD_FILE = "served"  # in the task's directory: the name of the method that serves it
ONLINE_METRICS_DIRECTORY = "track-record"  # holds TASK.json

PREDICTION_INDEX_FILE = "predictions.{task}"

# Topics of the ledger's metadata. The key of an entry is the name of a task.
RUN_RECORD_TOPIC = "last run"
NO_TRAINING_DATA_TOPIC = "without facts"
PREDICTION_COUNT_TOPIC = "stored predictions"

CARD_LAYOUT = RecordLayout(
    task="task",
    method="method",
    is_method_explicit="is_method_explicit",
    settings="settings",
    input_revisions="input_revisions",
    data_fingerprint="data_fingerprint",
    trained="trained",
    seconds="seconds",
    calibrated="calibrated",
    predicates="predicates",
)
# The card as the run key hashes it. No migration can recompute a stored hash, so these keys never change.
RUN_KEY_CARD_LAYOUT = RecordLayout(
    task="task",
    method="method",
    is_method_explicit="chosen",
    settings="settings",
    input_revisions="fingerprint",
    data_fingerprint="digest",
    trained="trained",
    seconds="seconds",
    calibrated="calibrated",
)

RUN_RECORD_LAYOUT = RecordLayout(
    key="key",
    quality="quality",
    slot_counts="slots",
    prediction_count="predictions",
    inferred_count="inferred",
    uncalibrated_count="uncalibrated",
    threshold="threshold",
    expected_precision="expected precision",
    ceded_predicates="ceded predicates",
)
ONLINE_METRICS_LAYOUT = RecordLayout(total="total", current_run="recent")
