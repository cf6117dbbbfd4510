"""The embedding baseline: `pykeen.pipeline` on one thread."""

import logging
import time
from typing import Any, override

import torch
from pykeen.pipeline import pipeline
from pykeen.training.callbacks import TrainingCallback
from pykeen.triples import CoreTriplesFactory

from benchmarks.link_datasets import LinkDataset

DIMENSION = 64  # real numbers per entity
# The pipeline's defaults give a low MRR, so each model runs with a configuration that suits it.
_CONFIGURATIONS: dict[str, dict[str, Any]] = {
    "16 negatives": {
        "loss": "nssa",
        "negative_sampler_kwargs": {"num_negs_per_pos": 16},
        "optimizer_kwargs": {"lr": 0.02},
    },
    "all entities": {
        "training_loop": "lcwa",
        "loss": "crossentropy",
        "regularizer": "no",
        "optimizer_kwargs": {"lr": 0.01},
        "model_kwargs": {"entity_initializer": "xavier_normal", "relation_initializer": "xavier_normal"},
    },
}


def run_pipeline(dataset: LinkDataset, model: str, epochs: int, configuration: str) -> tuple[float, float]:
    """Train `model` with the named `configuration`. Return its test MRR, and the CPU seconds without evaluation."""
    torch.set_num_threads(1)
    logging.getLogger("pykeen").setLevel(logging.ERROR)
    options = _CONFIGURATIONS[configuration]
    sizes = len(dataset.data.entities), len(dataset.data.relations)
    training, validation, testing = (
        CoreTriplesFactory.create(
            torch.tensor(split), *sizes, create_inverse_triples="training_loop" in options and index == 0
        )
        for index, split in enumerate((dataset.data.triples, dataset.validation, dataset.test))
    )
    model_size = {"embedding_dim": DIMENSION // 2 if model == "complex" else DIMENSION}
    start_time, end_times = time.process_time(), []

    class EndTimeCallback(TrainingCallback):
        """Records the CPU time at the end of training."""

        @override
        def post_train(self, losses: list[float], **_: object) -> None:
            end_times.append(time.process_time())

    result = pipeline(
        training=training,
        validation=validation,
        testing=testing,
        model=model,
        training_kwargs={"num_epochs": epochs, "batch_size": 512, "callbacks": [EndTimeCallback()]},
        evaluation_kwargs={"batch_size": 64},
        random_seed=0,
        device="cpu",
        use_tqdm=False,
        **options | {"model_kwargs": options.get("model_kwargs", {}) | model_size},
    )
    return result.get_metric("both.realistic.inverse_harmonic_mean_rank"), end_times[-1] - start_time
