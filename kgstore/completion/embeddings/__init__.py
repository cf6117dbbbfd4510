"""Link prediction by knowledge graph embeddings. Training needs torch and PyKEEN; prediction needs only numpy.

A *step* is a relation with a direction: `2 * relation` from subject to object, and `2 * relation + 1` backwards. An
*event* is an entity that occurs in an event log. `methods` is the entry point, and `fitting` is the only module through
which torch is imported.
"""
