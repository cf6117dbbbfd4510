"""Entailment under OWL 2 RL: the triples that follow with certainty from the facts and the axioms among them.

`rules` states the rules, `reasoner` applies them, `cache` keeps the result for one generation of the store, and
`explanation` gives the premises of an entailed triple.
"""

from kgstore.validation.entailment.cache import open_entailed_generation

__all__ = ["open_entailed_generation"]
