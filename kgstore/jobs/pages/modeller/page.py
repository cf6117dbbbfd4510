"""The modeller's page: apply one edit to the document, draw the model, and recommend names for the selected node."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from pyoxigraph import NamedNode

from kgstore.completion.activity.draft import Draft, ModelGraph
from kgstore.completion.activity.spec import ACTIVITY
from kgstore.completion.prediction import Prediction, Slot
from kgstore.errors import InputError, NotFoundError, NotTrainedError
from kgstore.jobs.context import WorkerContext
from kgstore.jobs.pages.drawing.diagram import draw_model
from kgstore.jobs.pages.modeller.document import ADDABLE_KINDS, BpmnDocument
from kgstore.jobs.pages.page import Page
from kgstore.mapping.iris import mint_part_iri, parse_user_iri, slugify
from kgstore.mapping.stored_bpmn import export_bpmn
from kgstore.mapping.vocabulary import KG, RDF, SKOS
from kgstore.readers.models.bpmn_writer import serialize_bpmn
from kgstore.readers.models.process_graph import build_process_graph
from kgstore.readers.models.process_model import Flow, Node, NodeRole, ProcessModel
from kgstore.text.labels import is_label, tokenize_label

_MAX_RECOMMENDATIONS = 10
_RANKING_DEPTH = 25  # enough to leave `_MAX_RECOMMENDATIONS` after spelling variants are merged
_MAX_VARIANTS = 8
# English, German, French, Spanish, Italian and Dutch.
_ARTICLE = re.compile("an?|the|de[rnm]?|die|das|eine?n?|l[ae]s?|los|une?|el|il|het|een")
_MIN_TYPO_WORD_LENGTH = 5  # in a shorter word, one edit too often gives a different word


class Recommendation(NamedTuple):
    """A recommended name. Its `confidence` includes that of its spelling `variants`."""

    name: str
    confidence: float
    explanation: str
    variants: list[str]


def build_modeller_page(context: WorkerContext, content: bytes | None, fields: Mapping[str, str]) -> Page:
    """Apply the edit that the form `fields` describe to the BPMN document `content`, and build the page.

    Without `content`, the document is the stored model `fields["model"]`, or else a new one. If the edit is invalid,
    the page shows the unchanged document with the error.
    """
    stored_model = parse_user_iri(fields["model"]) if fields.get("model") else None
    if content is None:
        content = _export_stored_model(context, stored_model) if stored_model else _create_initial_document()
    document, selected_id, error_message = BpmnDocument(content), fields.get("selected", ""), None
    try:
        selected_id = _apply_edit(document, selected_id, fields)
    except InputError as error:
        document, error_message = BpmnDocument(content), str(error)
    model = document.model
    selected = next((node for node in model.nodes if node.id == selected_id), None) or _select_default_node(model)
    variables: dict[str, object] = {
        "document": bytes(document).decode(),
        "model_iri": stored_model and stored_model.value,
        "figure": draw_model(model, selected_id=selected.id),
        "selected_node": selected,
        "node_options": [(node.id, _describe_node(model, node)) for node in model.nodes],
        "target_options": [
            (node.id, _describe_node(model, node)) for node in model.nodes if document.can_connect(selected, node)
        ],
        "addable_kinds": {kind: label for kind, (label, _) in ADDABLE_KINDS.items() if selected.kind != "endEvent"},
        "needs_name": selected.role is NodeRole.TASK and not is_label(selected.name),
        "error_message": error_message,
    }
    try:
        variables["recommendations"] = _recommend_names(context, model, selected, stored_model)
        variables["is_calibrated"] = context.models.get_model(ACTIVITY).card.calibrated
    except (NotTrainedError, InputError) as error:
        variables["recommendation_error"] = str(error)
    return Page("modeller.html", variables)


def export_document(_context: WorkerContext, content: bytes) -> tuple[bytes, str]:
    """Validate the BPMN document `content`, and return it with a safe file name."""
    document = BpmnDocument(content)
    return bytes(document), (slugify(document.model.name or "") or "model") + ".bpmn"


def _export_stored_model(context: WorkerContext, model: NamedNode) -> bytes:
    if not context.snapshot.has_fact(model, RDF.type, KG.ProcessModel):
        raise NotFoundError(f"{model} is not a stored process model.")
    return export_bpmn(context.snapshot, model.value)


def _create_initial_document() -> bytes:
    nodes = [Node("start", NodeRole.EVENT, "startEvent"), Node("first", NodeRole.TASK, "task")]
    return serialize_bpmn(ProcessModel("bpmn", name="New model", nodes=nodes, flows=[Flow("flow", "start", "first")]))


def _apply_edit(document: BpmnDocument, selected_id: str, fields: Mapping[str, str]) -> str:
    """Apply the edit of the button that submitted `fields`, and return the id of the node to select next."""
    command = fields.get("command")
    if "recommendation" in fields or command == "rename":
        document.rename_node(selected_id, fields.get("recommendation") or fields.get("name", ""))
    elif "add" in fields:
        return document.add_node_after(selected_id, fields["add"])
    elif command == "connect":
        document.connect_nodes(selected_id, fields.get("target", ""))
    elif command == "remove":
        return document.remove_node(document.get_node(selected_id).id)
    elif command == "select":
        return fields.get("node", selected_id)
    return selected_id


def _select_default_node(model: ProcessModel) -> Node:
    """Prefer a task, then an unnamed node, then the leftmost one."""
    return min(model.nodes, key=lambda node: (node.role is not NodeRole.TASK, is_label(node.name), node.bounds or ()))


def _describe_node(model: ProcessModel, node: Node) -> str:
    """Return the name of `node`, or for an unnamed one a description such as "Task after Check stock"."""
    if node.name:
        return node.name
    predecessor_id = next((flow.source for flow in model.flows if flow.target == node.id), None)
    predecessor_name = next((other.name for other in model.nodes if other.id == predecessor_id), None)
    label = ADDABLE_KINDS.get(node.kind, (node.kind,))[0]
    return f"{label} after {predecessor_name}" if predecessor_name else f"{label} no. {model.nodes.index(node) + 1}"


def _recommend_names(
    context: WorkerContext, model: ProcessModel, node: Node, stored_model: NamedNode | None
) -> list[Recommendation]:
    """Rank names for `node` without those that a reviewer rejected, and merge spelling variants."""
    graph = build_process_graph(model)
    if node.id not in graph.names:
        return []
    # The IRI keeps a stored model from being cited as evidence for itself.
    model_graph = replace(ModelGraph.from_process_graph(graph), iri=stored_model and stored_model.value)
    draft = Draft.from_masked_node(model_graph, list(graph.names).index(node.id))
    slot = stored_model and Slot(NamedNode(mint_part_iri(stored_model.value, node.id)), KG.hasLabel)
    rejections = context.models.rejections
    depth = _RANKING_DEPTH + len(rejections.get_rejected_values(slot))
    groups: list[list[Prediction]] = []
    for prediction in rejections.filter_ranking(slot, context.models.get_model(ACTIVITY).method.rank(draft, depth)):
        if group := next((group for group in groups if are_spelling_variants(group[0].value, prediction.value)), None):
            group.append(prediction)
        else:
            groups.append([prediction])
    groups.sort(key=lambda group: -_sum_confidences(group))
    return [
        Recommendation(
            group[0].value, _sum_confidences(group), group[0].evidence.sentence, _list_variants(context, group)
        )
        for group in groups[:_MAX_RECOMMENDATIONS]
    ]


def _sum_confidences(group: list[Prediction]) -> float:
    """The predictions are mutually exclusive, so their probabilities add up."""
    return min(sum(prediction.confidence for prediction in group), 1.0)


def _list_variants(context: WorkerContext, group: list[Prediction]) -> list[str]:
    """List the other predicted spellings of `group`, followed by the stored `skos:altLabel` values."""
    concepts = [prediction.term for prediction in group if isinstance(prediction.term, NamedNode)]
    labels: list[Any] = [quad.object for node in concepts for quad in context.snapshot.iter_facts(node, SKOS.altLabel)]
    return [*(prediction.value for prediction in group[1:]), *sorted(label.value for label in labels)][:_MAX_VARIANTS]


def are_spelling_variants(name: str, other_name: str) -> bool:
    """Return whether `name` and `other_name` differ only in articles and in at most one typo in a long word.

    >>> are_spelling_variants("Analyse the impact", "Analyze impact")
    True
    >>> are_spelling_variants("Recieve goods", "Receive goods")
    True
    >>> are_spelling_variants("Claim valid", "Claim invalid"), are_spelling_variants("Check part A", "Check part")
    (False, False)
    """
    words, other_words = _tokenize_without_articles(name), _tokenize_without_articles(other_name)
    if len(words) != len(other_words):
        return False
    differing_pairs = [pair for pair in zip(words, other_words, strict=True) if pair[0] != pair[1]]
    return len(differing_pairs) <= 1 and all(_is_typo(*pair) for pair in differing_pairs)


def _tokenize_without_articles(name: str) -> list[str]:
    """The last word is never an article: consider "Check part A"."""
    words = tokenize_label(name)
    return [word for word in words[:-1] if not _ARTICLE.fullmatch(word)] + words[-1:]


def _is_typo(word: str, other_word: str) -> bool:
    """Return whether the words differ by one insertion, substitution or transposition (Damerau 1964)."""
    shorter, longer = sorted((word, other_word), key=len)
    if len(shorter) < _MIN_TYPO_WORD_LENGTH or not (shorter + longer).isalpha():
        return False
    prefix_length = next((index for index, letter in enumerate(shorter) if letter != longer[index]), len(shorter))
    shorter, longer = shorter[prefix_length:], longer[prefix_length:]
    return shorter == longer[1:] or (
        bool(shorter) and (shorter[1:] == longer[1:] or shorter == longer[1::-1] + longer[2:])
    )
