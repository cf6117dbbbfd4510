"""OWL 2 RL entailment on a real ontology, against owlrl."""

import time

from benchmarks import inputs
from benchmarks.baselines import owl_rl
from benchmarks.context import Baseline, BenchmarkContext
from kgstore import KGStore
from kgstore.validation.entailment import open_entailed_generation


def run_benchmarks(context: BenchmarkContext) -> None:
    """Compare the CPU time and the entailed triples."""
    context.run_on_inputs(_compare_reasoners, real_size=(inputs.AIFB,))


def _compare_reasoners(context: BenchmarkContext) -> None:
    """The time of kgstore includes reading the store and writing the result to disk. owlrl works in memory."""
    store, _ = context.load_store()
    with KGStore(store).directory.open_snapshot() as snapshot:
        graph = owl_rl.build_rdflib_graph(quad.triple for quad in snapshot.iter_facts())
        start_time = time.process_time()
        entailed_generation = open_entailed_generation(snapshot)
        kgstore_seconds = time.process_time() - start_time
        actual = owl_rl.select_comparable_triples(entailed_generation.rdf)
    start_time = time.process_time()
    owl_rl.expand_graph(graph)
    baseline = Baseline("owlrl", time.process_time() - start_time, 1 / 10)
    context.record_result("entail", "Python", kgstore_seconds, baseline, unit="CPU s")
    difference = actual ^ owl_rl.read_comparable_triples(graph)
    context.record_result("triples that differ from owlrl's", "", len(difference), max_value=0)
