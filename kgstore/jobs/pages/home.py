"""The home page: the store's content by class and collection, and the state of each prediction task."""

from pyoxigraph import Literal

from kgstore.completion.registry import TASKS
from kgstore.jobs.context import WorkerContext
from kgstore.jobs.pages.display_names import get_name_resolver
from kgstore.jobs.pages.page import Page
from kgstore.jobs.predict import describe_tasks
from kgstore.mapping.vocabulary import KG
from kgstore.predictions.prediction_index import get_prediction_count
from kgstore.predictions.run_record import may_have_facts
from kgstore.predictions.stored_predictions import StoredPredictions
from kgstore.store.statistics import get_term_counts

_TILE_LABELS = {
    KG.ProcessModel: "process model",
    KG.EventLog: "event log",
    KG.Case: "case",
    KG.Event: "event",
    KG.Ticket: "ticket",
    KG.Row: "table row",
}
# An untrained task is listed only if this class has instances. The task itself could tell more exactly whether it has
# training data, but that would import its libraries and could take a long scan.
_REQUIRED_CLASS_BY_TASK = {
    "activity": KG.Label,
    "next-event": KG.Event,
    "connector": KG.Connector,
    "complexity": KG.Ticket,
    "template": KG.Template,
    "similar": KG.Ticket,
}
_MAX_LISTED_CLASSES = 40


def build_home_page(context: WorkerContext) -> Page:
    """Build the home page of the snapshot of `context`."""
    snapshot, names = context.snapshot, get_name_resolver(context)
    class_counts = get_term_counts(snapshot, "classes")
    tasks = []
    for task in describe_tasks(context):
        name, required_class = task["name"], _REQUIRED_CLASS_BY_TASK.get(task["name"])
        run = next(iter(StoredPredictions(snapshot).get_subjects(KG.task, Literal(name))), None)
        if task["model"] or (
            may_have_facts(snapshot, TASKS[name]) and (not required_class or class_counts[required_class])
        ):
            tasks.append(
                {**task, "run_iri": run and run.value, "prediction_count": get_prediction_count(snapshot, name)}
            )
    user_classes = [
        (rdf_class, count)
        for rdf_class, count in class_counts.most_common()
        if not str(rdf_class).startswith(f"<{KG.iri}")
    ]
    return Page(
        "home.html",
        {
            "tiles": [
                (rdf_class.value, label, class_counts[rdf_class])
                for rdf_class, label in _TILE_LABELS.items()
                if class_counts[rdf_class]
            ],
            "user_classes": [(names.get_name(term), count) for term, count in user_classes[:_MAX_LISTED_CLASSES]],
            "collections": context.get_or_compute("collections", snapshot.ledger.list_collections),
            "is_empty": not snapshot.has_fact(),
            "tasks": tasks,
            "manifest": snapshot.manifest,
        },
    )
