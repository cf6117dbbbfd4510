"""The life cycle of models and predictions in a store: training, materialisation, invalidation, review and serving.

`kgstore.completion` computes rankings. This package stores them as RDF, apart from the facts, and keeps them
consistent as the facts change. Its modules share three terms:

- A *slot* is a triple with one end missing, and a prediction is a candidate for that end.
- A *run* is the set of predictions that one `complete` stored for one task. It replaces the task's previous run.
- A *decision* is a reviewer's acceptance or rejection of a triple.
"""
