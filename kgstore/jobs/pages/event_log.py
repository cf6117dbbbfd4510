"""The page of an event log: its directly-follows map and its variants.

The *directly-follows map* has an edge from one activity to another, weighted by how often the second comes right after
the first in a case. A *variant* is a distinct sequence of activities.
"""

from itertools import groupby

from kgstore.errors import InputError
from kgstore.jobs.pages.drawing.network import Box, Edge, draw_network
from kgstore.jobs.pages.drawing.shapes import Figure
from kgstore.jobs.pages.page import Page, ResourceContext
from kgstore.mapping.iris import mint_concept_iri
from kgstore.mapping.log_summary import END_NODE, MAP_SIZES, START_NODE, LogSummary, read_log_summary
from kgstore.mapping.vocabulary import KG
from kgstore.text.labels import compute_label_key

# For each level of detail, the number of activities and the target number of edges of the map.
_DETAIL_LEVELS = dict(zip(("outline", "normal", "detailed"), zip(MAP_SIZES, (14, 30, 90), strict=True), strict=True))
_VARIANTS_PER_PAGE = 12


def build_event_log_page(context: ResourceContext) -> Page:
    """Build the page of the log `context.resource`. The parameter `detail` selects the size of the map."""
    log_iri, detail = context.resource.value, context.parameters.get("detail", "normal")
    if detail not in _DETAIL_LEVELS:
        raise InputError(f"The parameter 'detail' must be one of: {', '.join(_DETAIL_LEVELS)}; not {detail!r}.")
    summary = context.worker.get_or_compute(("log", log_iri), lambda: read_log_summary(context.source, log_iri))
    max_activities, target_edge_count = _DETAIL_LEVELS[detail]
    offset = (context.page_number - 1) * _VARIANTS_PER_PAGE
    return Page(
        "event_log.html",
        {
            "case_count": summary.case_count,
            "event_count": summary.event_count,
            "activity_count": len(summary.activity_counts),
            "variant_count": summary.variant_count,
            # Each variant with its run-length encoded steps: the activity's name, its id, and the repeat count.
            "variants": [
                (
                    variant,
                    [
                        (summary.activity_counts[activity_id][0], activity_id, len(list(repeats)))
                        for activity_id, repeats in groupby(variant.activity_ids)
                    ],
                )
                for variant in summary.get_variants(offset, offset + _VARIANTS_PER_PAGE)
            ],
            "has_next_page": summary.variant_count > offset + _VARIANTS_PER_PAGE,
            "figure": context.worker.get_or_compute(
                ("map", log_iri, detail),
                lambda: _draw_directly_follows_map(
                    summary, context.source.manifest.base, max_activities, target_edge_count
                ),
            ),
            "detail": detail,
            "detail_levels": list(_DETAIL_LEVELS),
            "max_activities": max_activities,
            "discovered_models": [
                context.names.get_name(quad.subject)
                for quad in context.source.iter_facts(None, KG.discoveredFrom, context.resource)
            ],
        },
    )


def _draw_directly_follows_map(
    summary: LogSummary, base_iri: str, max_activities: int, target_edge_count: int
) -> Figure:
    """Draw the `max_activities` most frequent activities.

    Each keeps its most frequent incoming and outgoing edge. Other edges are added by frequency up to
    `target_edge_count`. Self-loops are shown as a count inside the box.
    """
    activities, edge_counts = summary.activity_counts[:max_activities], summary.get_directly_follows(max_activities)
    loop_counts = [edge_counts.pop((index, index), 0) for index in range(len(activities))]
    ranked_edges = [edge for edge, _ in edge_counts.most_common() if edge != (START_NODE, END_NODE)]
    # Keyed by source (0) or target (1) in ascending frequency, so that the most frequent edge of each node remains.
    selected_edges = {edge for end in (0, 1) for edge in {edge[end]: edge for edge in reversed(ranked_edges)}.values()}
    remaining_count = max(target_edge_count - len(selected_edges), 0)
    selected_edges.update([edge for edge in ranked_edges if edge not in selected_edges][:remaining_count])
    max_count = max(edge_counts.values(), default=1)
    boxes = {START_NODE: Box("start", css_class="terminal"), END_NODE: Box("end", css_class="terminal")}
    for index, (activity, count) in enumerate(activities):
        boxes[index] = Box(
            activity,
            f"{count:,} ↻ {loop_counts[index]:,}" if loop_counts[index] else f"{count:,}",
            mint_concept_iri(base_iri, "label", activity) if compute_label_key(activity) else None,
        )
    edges = [
        Edge(*edge, f"{edge_counts[edge]:,}", stroke_width=round(1 + 4 * edge_counts[edge] / max_count, 1))
        for edge in ranked_edges
        if edge in selected_edges
    ]
    return draw_network("Directly-follows map", boxes, edges, is_vertical=True)
