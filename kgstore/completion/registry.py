"""The registry of tasks and methods, both built-in and from plug-ins.

A plug-in is an installed package that declares entry points in its pyproject.toml:

    [project.entry-points."kgstore.tasks"]
    owner = "my_package.spec:OWNER"                       # TASK = a `TaskSpec` with that name

    [project.entry-points."kgstore.methods"]
    "template.by-type" = "my_package.by_type:ByType"      # "TASK.METHOD" = a subclass of `Method`

Every command imports the modules that hold specs, so they should import no large library. A method is imported only
when it is used. An invalid entry point is skipped with a warning, so that it cannot make the other tasks unusable.
"""

import json
import logging
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from typing import override
lazy from importlib.metadata import entry_points

from pyoxigraph import Literal, NamedNode

from kgstore.completion.layout import SELECTED_PREDICATES_TOPIC
from kgstore.completion.prediction import Slot
from kgstore.completion.spec import SEED_OPTION, Option, TaskSpec, import_reference
from kgstore.errors import InputError, KgstoreError
from kgstore.mapping.vocabulary import RDF
from kgstore.store import Generation
from kgstore.store.generation import Term

# These have the form of entry points. Commands process the tasks in this order, and then those of plug-ins.
_BUILT_IN_TASKS = {
    "activity": "kgstore.completion.activity.spec:ACTIVITY",
    "next-event": "kgstore.completion.cases.spec:NEXT_EVENT",
    "connector": "kgstore.completion.cases.spec:CONNECTOR",
    "complexity": "kgstore.completion.tickets.spec:COMPLEXITY",
    "template": "kgstore.completion.tickets.spec:TEMPLATE",
    "similar": "kgstore.completion.tickets.spec:SIMILAR",
    "field": "kgstore.completion.fields.spec:FIELD",
    "link": "kgstore.completion.links.spec:LINK",
}
_FALLBACK_TASK = "link"

logger = logging.getLogger(__name__)


class _TaskRegistry(Mapping[str, TaskSpec]):
    """The spec of each task, by name. Entry points are read at the first access, since a plug-in imports kgstore."""

    @override
    def __getitem__(self, name: str) -> TaskSpec:
        return self._specs[name]

    @override
    def __iter__(self) -> Iterator[str]:
        return iter(self._specs)

    @override
    def __len__(self) -> int:
        return len(self._specs)

    @cached_property
    def _specs(self) -> dict[str, TaskSpec]:
        specs: dict[str, TaskSpec] = {}
        for name, reference in _BUILT_IN_TASKS.items():
            _register_task(specs, name, reference)
        installed = entry_points()
        for group, register in (("kgstore.tasks", _register_task), ("kgstore.methods", _register_method)):
            for name, reference in sorted((entry.name, entry.value) for entry in installed.select(group=group)):
                try:
                    register(specs, name, reference)
                except KgstoreError as error:
                    logger.warning("Ignoring the plug-in entry point %r of the group %s. %s", name, group, error)
        return specs


TASKS: Mapping[str, TaskSpec] = _TaskRegistry()


def _register_task(specs: dict[str, TaskSpec], name: str, reference: str) -> None:
    if name in specs:
        raise KgstoreError(f"The task {name} is already registered.")
    spec = import_reference(reference, f"the task {name}")
    if not (isinstance(spec, TaskSpec) and spec.name == name and spec.inputs and spec.methods):
        raise KgstoreError(f"{reference!r} must be a TaskSpec named {name!r}, with at least one input and one method.")
    specs[name] = spec


def _register_method(specs: dict[str, TaskSpec], name: str, reference: str) -> None:
    task, _, method = name.partition(".")
    if task not in specs or not method:
        raise KgstoreError(f"Its name must be TASK.METHOD, where TASK is one of: {', '.join(specs)}.")
    if method in specs[task].methods:
        raise KgstoreError(f"The task {task} already has a method {method!r}.")
    specs[task] = replace(specs[task], methods={**specs[task].methods, method: reference})


def get_task(name: str) -> TaskSpec:
    """Return the spec of the task `name`. Raise InputError if there is none."""
    if name not in TASKS:
        raise InputError(
            f"There is no task {name!r}. The tasks are: {', '.join(TASKS)}. "
            "If a plug-in provides the task, install that package."
        )
    return TASKS[name]


def get_task_for_slot(generation: Generation, slot: Slot) -> TaskSpec:
    """Return the first task whose spec, or else whose served model, predicts `slot`. Any other slot is a link."""
    for spec in TASKS.values():
        if slot.predicate in spec.predicates and has_required_class(generation, spec, slot.known, slot.predicate):
            return spec
    selecting_task = "" if slot.inverse else _read_selected_predicates(generation).get(slot.predicate, "")
    return TASKS.get(selecting_task, TASKS[_FALLBACK_TASK])


def has_required_class(generation: Generation, spec: TaskSpec, term: Term, predicate: NamedNode) -> bool:
    """Return whether `term` has the class, if any, that the task `spec` requires of a subject of `predicate`."""
    required_class = spec.predicates.get(predicate)
    return required_class is None or (
        not isinstance(term, Literal) and generation.has_fact(term, RDF.type, required_class)
    )


def get_single_valued_predicates(generation: Generation) -> set[NamedNode]:
    """Return the predicates with at most one value for each subject: of the specs, and of `generation`'s models."""
    declared = {predicate for spec in TASKS.values() for predicate in spec.single_valued}
    return declared | set(_read_selected_predicates(generation))


def _read_selected_predicates(generation: Generation) -> dict[NamedNode, str]:
    ledger = generation.ledger
    return {
        NamedNode(iri): task
        for task in ledger.list_metadata_keys(SELECTED_PREDICATES_TOPIC)
        for iri in json.loads(ledger.get_metadata(SELECTED_PREDICATES_TOPIC, task) or "[]")
    }


def get_all_options() -> dict[str, Option]:
    """Return the options of all tasks, by name."""
    return {option.name: option for spec in TASKS.values() for option in (SEED_OPTION, *spec.options)}
