"""Task specifications: the name, options and methods of a task, declared without importing its implementation.

A spec refers to code by "module:attribute" strings, which are imported at their first use. So the CLI and the worker
processes can list every task and option without loading NumPy or any other large library.
"""

import importlib
import logging
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from pyoxigraph import NamedNode

from kgstore.completion.task import AnyMethod, AnyTask, Method, Question, Task
from kgstore.completion.task import Settings as Settings
from kgstore.errors import InputError, KgstoreError, NotTrainedError
from kgstore.store import RESERVED_GRAPH_PREFIX, Generation
from kgstore.store.generation import Resource
from kgstore.text.messages import format_flag
lazy from kgstore.mapping.saved_options import get_input_options

_MAX_SEED = 10**9  # plus the offsets that methods add, it fits the 32 bits that some libraries require

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Option:
    """A setting of a task, declared once: it is `--some-name` on the command line and `some_name=` in Python."""

    name: str
    help: str
    default: object = None
    type: Callable[[str], object] = str  # bool creates the flags --name and --no-name
    repeatable: bool = False  # the value is a list of strings
    run_only: bool = False  # it restricts one run of `complete`, and is not stored with the model


SEED_OPTION = Option("seed", "The random seed.", 0, int)


class PredictionContext(NamedTuple):
    """What a `TaskSpec.ground_truth` function is told about a stored prediction."""

    subject: Resource
    groundings: list[NamedNode]  # see `Evidence.groundings`
    run_settings: Settings  # of the model that made the prediction
    run_quality: Settings  # that model's `Fitted.quality`


@dataclass(frozen=True)
class TaskSpec:
    """The declaration of a task. Register it with `kgstore.completion.registry`."""

    name: str
    summary: str  # what the task predicts, as a noun phrase for help texts
    implementation: str  # "module:Class" of the `Task`
    methods: Mapping[str, str]  # "module:Class" of each `Method`, by name; the first is the default
    # The kinds of fact that the task learns from, the required one first. A change to any makes its model stale.
    inputs: tuple[str, ...]
    # The predicates that the task predicts, each with the class that the slot's known end must have, if any.
    # `Task.get_predicates` adds those that a setting selects.
    predicates: Mapping[NamedNode, NamedNode | None] = field(default_factory=dict)
    single_valued: tuple[NamedNode, ...] = ()  # predicates for which one fact invalidates all predictions of its slot
    superseded_by: NamedNode | None = None  # a prediction is invalid once each of its groundings has this property
    # "module:function" that takes a generation and a `PredictionContext`, and returns the set of correct terms that
    # later facts imply. It lets the online metrics score a prediction whose slot no fact fills directly.
    ground_truth: str | None = None
    options: tuple[Option, ...] = ()
    # The option that says what to predict. The task runs only once it is given, and keeps its value from then on.
    required_option: str | None = None

    @cached_property
    def task(self) -> AnyTask:
        """The instance of `implementation`, imported at the first access."""
        return import_reference(self.implementation, f"the task {self.name}", Task)()

    def load_method(self, name: str) -> type[AnyMethod]:
        """Import the class of the method `name`. Raise InputError if the task has no such method."""
        if name not in self.methods:
            raise InputError(
                f"The task {self.name} has no method {name!r}. Its methods are: {', '.join(self.methods)}. "
                "If a plug-in provides the method, install that package."
            )
        return import_reference(self.methods[name], f"the method {self.name}.{name}", Method)

    def resolve_method_name(self, name: str | None, data: object) -> str:
        """Return `name` or, if it is None, the name of the default method for the training `data`."""
        return name or self.task.get_default_method(data) or next(iter(self.methods))

    def read_training_data(self, generation: Generation, settings: Settings) -> object:
        """Read the task's training data from `generation`. Raise NotTrainedError if there is none."""
        if self.task.needs_facts and not self.task.has_facts(generation):
            raise NotTrainedError(f"The store holds nothing for the task {self.name} ({self.summary}) to learn from.")
        return self.task.read_facts(generation, settings)

    def fit_method(
        self, name: str, data: object, settings: Settings, questions: Sequence[Question[object]] = ()
    ) -> tuple[AnyMethod, float]:
        """Train the method `name` on `data`, and return it with the training time in seconds.

        An evaluation passes its `questions`, which a transductive method needs.
        """
        method_class = self.load_method(name)
        logger.info("Training %s by %s ...", self.name, name)
        start_time = time.perf_counter()
        fitted = (
            method_class.fit_transductive(data, settings, questions) if questions else method_class.fit(data, settings)
        )
        seconds = round(time.perf_counter() - start_time, 2)
        return method_class(fitted), seconds

    def resolve_settings(self, *overrides: Settings) -> Settings:
        """Return the default of each option, overridden by each of `overrides` in order. None overrides nothing."""
        options = {option.name: option for option in (SEED_OPTION, *self.options)}
        settings = {name: option.default for name, option in options.items()}
        for override in overrides:
            for name, value in override.items():
                if name in options and value is not None:
                    settings[name] = as_list(value) if options[name].repeatable else value
        return settings

    def get_model_settings(self, settings: Settings) -> Settings:
        """Return the `settings` to store with a model: each run-only option is reset to its default."""
        return {**settings, **{option.name: option.default for option in self.options if option.run_only}}

    def add_read_options(self, generation: Generation, settings: Settings) -> Settings:
        """Add to `settings` the key "reading": the options with which the task's training data was loaded.

        The task reads its inputs with them, so that column mappings and privacy filters apply to both alike.
        """
        return {**settings, "reading": get_input_options(generation, self.inputs[0])}


def validate_settings(specs: Sequence[TaskSpec], settings: Settings) -> None:
    """Raise InputError if `settings` has a value that none of `specs` accepts, or a seed that is out of range."""
    option_names = {name for spec in specs for name in spec.resolve_settings()}
    for name, value in settings.items():
        if value is not None and name not in option_names:
            raise InputError(f"{format_flag(name)} is not a setting of {' or '.join(spec.name for spec in specs)}.")
    if not 0 <= (seed := settings.get(SEED_OPTION.name) or 0) <= _MAX_SEED:
        raise InputError(f"--seed must be from 0 to {_MAX_SEED:,}, got {seed}.")


def get_derived_graph(task: str) -> NamedNode:
    """Return the named graph for the triples that `task` derives from the facts, which its SPARQL rules may match."""
    return NamedNode(f"{RESERVED_GRAPH_PREFIX}derived:{task}")


def as_list(value: str | Iterable[str] | Mapping[str, object]) -> list[str]:
    """Convert the Python `value` of a repeatable option to a list. A mapping becomes NAME=VALUE strings."""
    if isinstance(value, Mapping):
        return [f"{name}={item}" for name, item in value.items()]
    return [value] if isinstance(value, str) else list(value)


def import_reference(reference: str, description: str, base_class: type | None = None) -> Any:
    """Import the object that `reference` names as "module:attribute". It must subclass `base_class`, if one is given.

    A plug-in's import can fail in any way, so each failure becomes a KgstoreError that includes `description`.
    """
    module_name, _, attribute = reference.partition(":")
    try:
        target = getattr(importlib.import_module(module_name), attribute)
    except KgstoreError:
        raise
    except Exception as error:
        raise KgstoreError(f"Cannot load {description} from {reference!r}: {type(error).__name__}: {error}") from error
    if base_class and not (isinstance(target, type) and issubclass(target, base_class)):
        raise KgstoreError(f"Cannot load {description}: {reference!r} is not a subclass of {base_class.__name__}.")
    return target
