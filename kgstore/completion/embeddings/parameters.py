"""The hyperparameters of an embedding, which `--param NAME=VALUE` sets: their defaults, ranges and parsing."""

import difflib
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields
from typing import Any

from kgstore.completion.embeddings.options import EMBEDDING_METHODS, MODELS
from kgstore.errors import InputError
from kgstore.runtime.record_layout import RecordLayout

type ParameterValues = Mapping[str, Any]  # some fields of `Parameters`, by name


def _define_number[Number: (int, float)](default: Number, minimum: float, maximum: float = math.inf) -> Number:
    return field(default=default, metadata={"minimum": minimum, "maximum": maximum})


def _define_choice(*choices: str) -> str:
    return field(default=choices[0], metadata={"choices": choices})


@dataclass(frozen=True)
class Parameters:
    """The method and its hyperparameters. Each number has a default, a minimum and optionally a maximum."""

    method: str
    model: str = _define_choice(*MODELS)  # the scoring function; only the EKL methods let the user choose it
    dim: int = _define_number(64, 8, 4096)  # real numbers for each entity
    loss: str = _define_choice("softmax", "margin")
    margin: float = _define_number(1.0, 0.0)
    negatives: int = _define_number(256, 1, 100_000)  # sampled entities that a batch of the softmax loss shares
    learning_rate: float = _define_number(0.1, 1e-9)  # of AdaGrad, for the vectors
    layer_learning_rate: float = _define_number(0.003, 1e-9)  # of Adam, for the dense layers
    scale: float = _define_number(1.0, 1e-3, 1e3)  # the inverse temperature of the softmax
    dropout: float = _define_number(0.0, 0.0, 0.9)
    penalty: float = _define_number(0.0, 0.0)  # the weight of N3 regularisation
    relation_weight: float = _define_number(0.0, 0.0)  # the weight of the relation prediction loss
    batch_size: int = _define_number(512, 2, 100_000)
    epochs: int = _define_number(100, 1)  # a run ends after `epochs` or `batches`, whichever comes first
    batches: int = _define_number(100_000, 1)
    patience: int = _define_number(5, 1)  # validations without improvement before early stopping
    threads: int = _define_number(1, 1, 1024)
    architecture: str = _define_choice("shared", "combined")  # EKL: one vector for each event, or two
    window: int = _define_number(5, 2, 51)  # consecutive events that form a context
    span: int = _define_number(40, 0, 10_000)  # events in a segment of the spectral initialisation; 0 disables it
    alpha: float = _define_number(10.0, 0.0)  # the weight of the event loss
    event_negatives: int = _define_number(8, 1, 10_000)

    @property
    def has_event_loss(self) -> bool:
        """Whether the method is a variant of EKL, which trains on triples and on event windows jointly."""
        return self.method.startswith("ekl-")


# The keys of the JSON in a fitted model. A change here needs a migration.
PARAMETERS_LAYOUT = RecordLayout(
    method="method",
    model="model",
    dim="dim",
    loss="loss",
    margin="margin",
    negatives="negatives",
    learning_rate="learning_rate",
    layer_learning_rate="layer_learning_rate",
    scale="scale",
    dropout="dropout",
    penalty="penalty",
    relation_weight="relation_weight",
    batch_size="batch_size",
    epochs="epochs",
    batches="batches",
    patience="patience",
    threads="threads",
    architecture="architecture",
    window="window",
    span="span",
    alpha="alpha",
    event_negatives="event_negatives",
)

_SETTABLE_FIELDS = {definition.name: definition for definition in fields(Parameters) if definition.metadata}
_MODEL_DEFAULTS: dict[str, ParameterValues] = {
    "transe": {"scale": 3.0, "learning_rate": 0.2},
    "distmult": {"dim": 128, "learning_rate": 0.5, "penalty": 0.007, "relation_weight": 1.0},
    "complex": {"dim": 256, "learning_rate": 0.5, "penalty": 0.007, "relation_weight": 1.0},
    "rotate": {"learning_rate": 0.5, "penalty": 0.05},
    "tucker": {"dropout": 0.3},
    "conve": {"dropout": 0.2},
    "hitter": {"dropout": 0.2},
}
_METHOD_DEFAULTS: dict[str, ParameterValues] = {"ekl-cause": {"window": 3}, "ekl-auto": {"window": 3}}


def parse_parameters(assignments: Iterable[str]) -> ParameterValues:
    """Parse `assignments` of the form NAME=VALUE, and check each value's range.

    >>> parse_parameters(["dim=32", "Learning-Rate = 0.5"])
    {'dim': 32, 'learning_rate': 0.5}
    """
    values = {}
    for assignment in assignments:
        name, separator, text = (part.strip() for part in assignment.lower().partition("="))
        name = name.replace("-", "_")
        if not separator:
            raise InputError(f"--param must have the form NAME=VALUE, such as dim=128, got {assignment!r}.")
        if name not in _SETTABLE_FIELDS:
            matches = difflib.get_close_matches(name, _SETTABLE_FIELDS, 1)
            hint = f"Did you mean {matches[0]}?" if matches else f"The parameters are: {', '.join(_SETTABLE_FIELDS)}."
            raise InputError(f"Embeddings have no parameter {name!r}. {hint}")
        values[name] = _parse_value(name, text)
    return values


def resolve_parameters(method: str, values: ParameterValues) -> Parameters:
    """Return the defaults of `method`, overridden by `values`. Raise `InputError` for an invalid combination."""
    if method not in EMBEDDING_METHODS:
        raise InputError(f"There is no embedding {method!r}. The embeddings are: {', '.join(EMBEDDING_METHODS)}.")
    default_model = method if method in MODELS else "transe"
    model = values.get("model", default_model) if method.startswith("ekl-") else default_model
    defaults = {**_MODEL_DEFAULTS.get(model, {}), **_METHOD_DEFAULTS.get(method, {})}
    parameters = Parameters(method, **{**defaults, **values, "model": model})
    if parameters.dim % 4:  # a complex number takes two dimensions, and the transformer has four heads
        raise InputError(f"--param dim must be a multiple of 4, got {parameters.dim}.")
    if model == "conve" and (parameters.dim % 8 or parameters.dim < 16):  # ConvE reshapes a vector into an image
        raise InputError(f"For conve, --param dim must be a multiple of 8 and at least 16, got {parameters.dim}.")
    if method == "ekl-full" and parameters.window % 2 == 0:
        raise InputError(
            f"For ekl-full, --param window must be odd, because it is centred on an event, got {parameters.window}."
        )
    return parameters


def _parse_value(name: str, text: str) -> float | str:
    definition = _SETTABLE_FIELDS[name]
    if choices := definition.metadata.get("choices"):
        if text not in choices:
            raise InputError(f"--param {name} must be one of {', '.join(choices)}, got {text!r}.")
        return text
    minimum, maximum = definition.metadata["minimum"], definition.metadata["maximum"]
    try:
        number = int(text) if definition.type is int else float(text)
    except ValueError:
        number = math.nan
    if not minimum <= number <= maximum or number == math.inf:
        kind = "an integer" if definition.type is int else "a number"
        bounds = f"from {minimum:g} to {maximum:g}" if maximum < math.inf else f"of at least {minimum:g}"
        raise InputError(f"--param {name} must be {kind} {bounds}, got {text!r}.")
    return number
