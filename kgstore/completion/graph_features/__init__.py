"""Graph features: what the resources linked to a ticket, a case or an entity say about it.

A *path* is a property path of up to three steps that ends in a category, a number or a count. `GraphFeatures.fit`
lists the candidates (`candidates`), drops those that a question could not have known (`leakage`), and selects among
the rest on validation data (`selection`).
"""

lazy from kgstore.completion.graph_features.evidence import PathEvidence
lazy from kgstore.completion.graph_features.focus import Focus
lazy from kgstore.completion.graph_features.linked_graph import LinkedGraph
lazy from kgstore.completion.graph_features.model import GraphFeatures
lazy from kgstore.completion.graph_features.paths import PathValues

__all__ = ["Focus", "GraphFeatures", "LinkedGraph", "PathEvidence", "PathValues"]
