"""Speed of training and serving a graph embedding, and its training time against `pykeen.pipeline`."""

import time
from functools import partial

import numpy as np

from benchmarks import inputs, tasks
from benchmarks.context import MAX_SCAN_GROWTH, Baseline, BenchmarkContext
from benchmarks.link_datasets import read_link_dataset
from benchmarks.link_questions import write_link_questions
from benchmarks.resource_usage import run_kgstore
from benchmarks.servers import serve_store
from kgstore.completion.embeddings.parameters import resolve_parameters
from kgstore.completion.embeddings.runtime import require_libraries
lazy from benchmarks.baselines.pykeen_pipeline import DIMENSION, run_pipeline
lazy from kgstore.completion.embeddings.trainer import run_training

MAX_TRAINING_MEGABYTES = 3072
_EPOCH_COUNT = 5  # equal at every size, so that growth reflects only the size of the input
# The pipeline's model, epoch count and configuration for each data set.
_PIPELINE_RUNS = {"manufacturing": ("transe", 40, "16 negatives"), "codex-s": ("complex", 25, "all entities")}


def run_benchmarks(context: BenchmarkContext) -> None:
    """Measure TransE at every size, and compare with PyKEEN at the real size."""
    context.build_demo_store()
    context.run_on_inputs(_measure_transe, inputs.MANUFACTURING)
    context.run_on_inputs(_compare_with_pykeen, real_size=(inputs.MANUFACTURING,), on_request=(inputs.CODEX,))


def _measure_transe(context: BenchmarkContext) -> None:
    store, _ = context.load_store()
    metric, parameter = f"train TransE, {_EPOCH_COUNT} epochs", f"epochs={_EPOCH_COUNT}"
    if usage := tasks.measure_python_write(context, store, "train", "link", method="transe", param=[parameter]):
        context.record_result(metric, "Python", usage, note="includes importing torch")
    usage = run_kgstore(store, "train", "link", "--method", "transe", "--param", parameter)
    context.record_result(metric, "CLI", usage, max_megabytes=MAX_TRAINING_MEGABYTES)
    questions = write_link_questions(context)
    tasks.measure_prediction(context, store, "link", questions, MAX_SCAN_GROWTH)  # an embedding scores every entity
    with serve_store(store, "--workers", 1) as server:
        tasks.measure_http_api(context, server, "link", questions)


def _compare_with_pykeen(context: BenchmarkContext) -> None:
    """Train with the pipeline, then with kgstore for increasing epoch counts until it reaches the same test MRR."""
    require_libraries("torch", "pykeen")
    dataset = read_link_dataset(context.dataset_directory)
    train_embedding = partial(run_training, dataset.data)  # resolves the lazy import outside the timed section
    model, pipeline_epochs, configuration = _PIPELINE_RUNS[context.input_name]
    pipeline_mrr, pipeline_seconds = run_pipeline(dataset, model, pipeline_epochs, configuration)
    for epochs in (1, 2, 3, 5, 8, 12, 20, 30, 50):
        start_time = time.process_time()
        embedding = train_embedding(resolve_parameters(model, {"dim": DIMENSION}), 0, "cpu", None, epochs).embedding
        seconds, mrr = time.process_time() - start_time, float(np.mean(1 / dataset.compute_test_ranks(embedding)))
        if mrr >= pipeline_mrr:
            break
    name, note = f"pykeen.pipeline, {configuration}", f"epochs: {epochs} and {pipeline_epochs}"
    baseline = Baseline(name, pipeline_seconds, 0.5)
    context.record_result(f"train {model} to the baseline's MRR", "Python", seconds, baseline, unit="CPU s", note=note)
    context.record_result(f"MRR of {model}", "", mrr, Baseline(name, pipeline_mrr, min_ratio=1))
