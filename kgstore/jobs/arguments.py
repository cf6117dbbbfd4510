"""Validation of job arguments in the calling process, so that an invalid request takes no worker."""

from collections.abc import Sequence

from kgstore.completion.registry import TASKS
from kgstore.errors import InputError, NotFoundError
from kgstore.jobs.graph_store import DEFAULT_GRAPH_NAME
from kgstore.jobs.review import ACTIONS
from kgstore.mapping.iris import parse_iri

MAX_REVIEW_BATCH_SIZE = 10_000


def list_task_names() -> list[str]:
    """Return the names of the registered prediction tasks."""
    return list(TASKS)


def validate_task_name(task: str) -> None:
    """Raise `NotFoundError` unless `task` is a registered prediction task."""
    if task not in TASKS:
        raise NotFoundError(f"There is no task {task!r}. The tasks are: {', '.join(TASKS)}.")


def validate_review(action: str, iris: Sequence[str]) -> None:
    """Raise unless `action` is a review action that can be applied to as many predictions as `iris` has."""
    if action not in ACTIONS:
        raise NotFoundError(f"There is no review action {action!r}. The actions are: {', '.join(ACTIONS)}.")
    if len(iris) > (max_count := 1 if action == "correct" else MAX_REVIEW_BATCH_SIZE):
        raise InputError(f"One request can {action} at most {max_count:,} of the IRIs, got {len(iris):,}.")


def parse_graph_name(iri: str | None, is_default: bool) -> str | None:
    """Return the graph name for a job of `jobs.graph_store`: the default graph's, the validated `iri`, or None."""
    return DEFAULT_GRAPH_NAME if is_default else None if iri is None else parse_iri(iri).value
