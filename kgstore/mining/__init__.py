"""Process mining on Petri nets: discovering a model from an event log, and checking cases against a model.

A *trace* is the sequence of activity names of one case.
"""

DEFAULT_NOISE = 0.1  # the fraction of infrequent behaviour that a discovered model may omit
DEFAULT_MAX_ACTIVITIES = 100  # in a discovered model; the time of discovery rises steeply with their number
DISCOVERED_COLLECTION = "discovered"  # the store's collection of discovered models
