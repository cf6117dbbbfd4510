"""Process discovery with pm4py's implementation of the Inductive Miner (Leemans, Fahland and van der Aalst 2013)."""

from collections import Counter
from collections.abc import Iterable, Sequence

lazy import pm4py
lazy from pm4py.algo.discovery.inductive.dtypes.im_ds import IMDataStructureUVCL
lazy from pm4py.algo.discovery.inductive.variants.im import IMUVCL
lazy from pm4py.algo.discovery.inductive.variants.imf import IMFUVCL
lazy from pm4py.objects.process_tree.utils.generic import fold

from kgstore.errors import InputError
from kgstore.mining import DEFAULT_MAX_ACTIVITIES
from kgstore.mining.activities import map_to_canonical_names
from kgstore.mining.net import PetriNet, Transition


def discover_net(
    traces: Sequence[Sequence[str]], noise: float, max_activities: int = DEFAULT_MAX_ACTIVITIES
) -> PetriNet:
    """Discover a Petri net over the `max_activities` most frequent activities of `traces`.

    `noise`, in [0, 1], is the fraction of infrequent behaviour that the net may omit.
    """
    if not 0 <= noise <= 1:
        raise InputError(f"--noise must be from 0 to 1, got {noise}.")
    if max_activities < 1:
        raise InputError(f"--activities must be at least 1, got {max_activities}.")
    canonical_names = map_to_canonical_names(Counter(activity for trace in traces for activity in trace))
    counts = Counter(canonical_names[activity] for trace in traces for activity in trace)
    names = sorted(sorted(counts, key=lambda name: (-counts[name], name))[:max_activities])
    # The miner iterates over sets. Their order is the same in every process for integers, but not for strings.
    codes = {name: code for code, name in enumerate(names, 1)}
    encoded = (tuple(filter(None, (codes.get(canonical_names[activity]) for activity in trace))) for trace in traces)
    variants = Counter(sorted(encoded))
    parameters = {"noise_threshold": noise, "multiprocessing": False}
    tree = (IMFUVCL if noise else IMUVCL)(parameters).apply(IMDataStructureUVCL(variants), parameters)
    nodes = [tree]
    for node in nodes:  # the list grows during the iteration
        node.label = node.label and names[node.label - 1]
        nodes += node.children
    return convert_pm4py_net(*pm4py.convert_to_petri_net(fold(tree)))


def convert_pm4py_net(net: pm4py.PetriNet, initial_marking: pm4py.Marking, final_marking: pm4py.Marking) -> PetriNet:
    """Convert pm4py's `net`. Places and transitions are sorted, so that the result is deterministic."""
    place_indices = {place: index for index, place in enumerate(sorted(net.places, key=lambda place: place.name))}

    def to_indices(places: Iterable[object]) -> tuple[int, ...]:
        return tuple(sorted(place_indices[place] for place in places))

    signatures = sorted(
        (
            to_indices(arc.source for arc in transition.in_arcs),
            to_indices(arc.target for arc in transition.out_arcs),
            transition.label or "",
        )
        for transition in net.transitions
    )
    transitions = tuple(
        Transition(f"t{index}", label or None, inputs, outputs)
        for index, (inputs, outputs, label) in enumerate(signatures)
    )
    return PetriNet(len(place_indices), transitions, to_indices(initial_marking), to_indices(final_marking))
