"""From a command's settings to a trained embedding, with a hyperparameter search by Optuna's TPE sampler for `--tune`.

The modules that need torch or Optuna are imported only when it trains.
"""

import logging
from dataclasses import dataclass, replace
from functools import partial
from itertools import batched

lazy import optuna
lazy from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution

from kgstore.completion.embeddings.embedding import Embedding
from kgstore.completion.embeddings.evaluation import MIN_VALIDATION_SIZE, Validator
from kgstore.completion.embeddings.options import EVENT_METHODS
from kgstore.completion.embeddings.parameters import Parameters, ParameterValues, parse_parameters, resolve_parameters
from kgstore.completion.embeddings.query_vectors import DISTANCE_MODELS
from kgstore.completion.embeddings.runtime import find_device, require_libraries
from kgstore.completion.links.data import LinkData
from kgstore.completion.spec import Settings
from kgstore.errors import InputError, NotTrainedError
from kgstore.runtime.parallel import LocalMode, map_parallel
lazy from kgstore.completion.embeddings.trainer import DivergedError, TrainingResult, run_training

_ROUND_DIVISOR = 8  # after the random trials, a round has this fraction of all trials, and at least 2

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class TrainingConfig:
    """The hyperparameters and the number of epochs that were best on held-out facts, for retraining on other data."""

    parameters: Parameters
    epochs: float
    seed: int
    device: str

    def train_embedding(self, data: LinkData) -> Embedding:
        """Train on `data` for `epochs` epochs, without early stopping."""
        return run_training(data, self.parameters, self.seed, self.device, None, self.epochs).embedding


def select_training_config(
    method: str,
    data: LinkData,
    settings: Settings,
    validator: Validator | None,
    defaults: ParameterValues | None = None,
) -> tuple[TrainingConfig, Embedding]:
    """Train `method` on `data`, once for each trial of `--tune`. Return the best run's configuration and embedding.

    `validator` stops each run early. `defaults` replace the method's defaults, and `--param` overrides both.
    """
    explicit_values = parse_parameters(settings["param"])
    parameters = resolve_parameters(method, {**(defaults or {}), **explicit_values})
    seed, device, trial_count = settings["seed"], settings["device"], settings["tune"]
    if trial_count < 0:
        raise InputError(f"--tune is the number of trials, and must be at least 0, got {trial_count}.")
    if method in EVENT_METHODS and not len(data.events):
        raise NotTrainedError(f"{method} learns from a log whose activities are entities of the graph, and has none.")
    if not len(data.triples):
        raise NotTrainedError(f"There are no triples for {method} to learn from.")
    if trial_count and validator is None:
        raise NotTrainedError(
            f"--tune compares its trials on at least {MIN_VALIDATION_SIZE} held-out queries, and the store has too few."
        )
    require_libraries("torch", "pykeen", *(["optuna"] if trial_count else []))
    find_device(device)
    if trial_count:
        best = _tune_parameters(data, parameters, seed, device, validator, set(explicit_values), trial_count)
    else:
        best = run_training(data, parameters, seed, device, validator)
    if best.mrr is not None:
        logger.info("%s was best after %.0f epochs, with MRR %.3f on held-out facts.", method, best.epochs, best.mrr)
    return TrainingConfig(best.embedding.parameters, best.epochs, seed, device), best.embedding


def _tune_parameters(
    data: LinkData,
    initial: Parameters,
    seed: int,
    device: str,
    validator: Validator | None,
    fixed_names: set[str],
    trial_count: int,
) -> TrainingResult:
    """Return the best of `trial_count` runs, which vary the parameters of `initial` other than `fixed_names`.

    The first trial is `initial` itself, so the result is never worse on the held-out facts. Trials run in rounds. Those
    of one round are independent and can run in parallel, and the rounds do not depend on the number of workers.
    """

    run_trial = partial(_run_trial, data, initial, seed, device, validator)
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    random_count = max(3, trial_count // 3)
    sampler = optuna.samplers.TPESampler(n_startup_trials=random_count, seed=seed % 2**32)
    study = optuna.create_study(direction="maximize", sampler=sampler)
    space = {name: values for name, values in _build_search_space(initial).items() if name not in fixed_names}
    study.enqueue_trial({name: getattr(initial, name) for name in space})
    numbers, round_size = range(1, trial_count + 1), max(2, trial_count // _ROUND_DIVISOR)
    best: TrainingResult | None = None
    for round_numbers in (numbers[:random_count], *batched(numbers[random_count:], round_size, strict=False)):
        trials = [study.ask(space) for _ in round_numbers]
        outcomes = map_parallel(run_trial, [trial.params for trial in trials], LocalMode.SERIAL)
        for number, trial, outcome in zip(round_numbers, trials, outcomes, strict=True):
            if isinstance(outcome, DivergedError):
                if best is None and number == trial_count:
                    raise outcome
                logger.info("Trial %d of %d diverged: %s", number, trial_count, _format_values(trial.params))
                study.tell(trial, 0.0)
                continue
            logger.info(
                "Trial %d of %d has MRR %.3f: %s", number, trial_count, outcome.mrr, _format_values(trial.params)
            )
            study.tell(trial, outcome.mrr)
            if best is None or (outcome.mrr or 0) > (best.mrr or 0):
                best = outcome
    assert best is not None
    return best


def _run_trial(
    data: LinkData, initial: Parameters, seed: int, device: str, validator: Validator | None, overrides: ParameterValues
) -> TrainingResult | DivergedError:
    """Train with `overrides` applied to `initial`. A divergence is returned, so that the other trials continue."""
    require_libraries("torch", "pykeen")
    try:
        return run_training(data, replace(initial, **overrides), seed, device, validator)
    except DivergedError as error:
        return error


def _format_values(values: ParameterValues) -> str:
    return " ".join(f"{name}={value:{'.3g' if type(value) is float else ''}}" for name, value in values.items())


def _build_search_space(initial: Parameters) -> dict[str, BaseDistribution]:
    def build_log_range(centre: float, factor: float) -> FloatDistribution:
        return FloatDistribution(centre / factor, centre * factor, log=True)

    space: dict[str, BaseDistribution] = {
        "dim": CategoricalDistribution(sorted({32, 64, 128, initial.dim})),
        "learning_rate": build_log_range(initial.learning_rate, 5),
    }
    if initial.loss == "margin":
        space["margin"] = FloatDistribution(0.25, 4.0, log=True)
    elif initial.model in DISTANCE_MODELS:
        space["scale"] = build_log_range(initial.scale, 3)
    else:
        space["dropout"] = FloatDistribution(0.0, 0.5)
    if initial.penalty:
        space["penalty"] = build_log_range(initial.penalty, 10)
    if initial.method != initial.model:  # the method reads event logs
        space["window"] = CategoricalDistribution(
            [3, 5, 7, 9] if initial.method in ("teke", "ekl-full") else [2, 3, 4, 5]
        )
    if initial.has_event_loss:
        space["architecture"] = CategoricalDistribution(["shared", "combined"])
        space["alpha"] = FloatDistribution(0.1, 100.0, log=True)
    return space
