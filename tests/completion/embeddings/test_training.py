"""The embedding trainer, and the agreement of its three scoring paths: PyKEEN's, batched torch, and numpy."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from kgstore.completion.embeddings.embedding import Embedding
from kgstore.completion.embeddings.evaluation import compute_filtered_ranks
from kgstore.completion.embeddings.event_models import WindowSampler, build_symmetric_offsets
from kgstore.completion.embeddings.optimizer import Optimizer
from kgstore.completion.embeddings.options import EVENT_METHODS, MODELS
from kgstore.completion.embeddings.parameters import resolve_parameters
from kgstore.completion.embeddings.runtime import use_seed_and_threads
from kgstore.completion.embeddings.trainer import DivergedError, SampledSoftmax, Trainer, run_training
from kgstore.completion.links.adjacency import Adjacency, add_inverse_edges
from kgstore.completion.links.data import LinkData

CPU = torch.device("cpu")


def train_small_model(data, method, validator=None, seed=0, **overrides):
    parameters = resolve_parameters(method, {"dim": 16, "batches": 120} | overrides)
    return run_training(data, parameters, seed, "cpu", validator)


def compute_mrr(embedding, data, rows):
    true_links = Adjacency.from_triples(data.triples, len(data.entities))
    return np.mean(1 / compute_filtered_ranks(embedding, rows, true_links))


def build_zero_shot_rows(alarm_data):
    """Return the rows (alarm, step, machine) of the alarms that occur only in the log."""
    find_entity, step = alarm_data.entities.index, 2 * alarm_data.get_relation_id("x:source")
    return np.array([(find_entity(f"x:alarm{index}7"), step, find_entity(f"x:machine{index}")) for index in range(6)])


@pytest.mark.parametrize(
    ("method", "overrides"),
    [
        *((model, {}) for model in MODELS),
        ("teke", {}),
        *(("ekl-cause", {"model": model, "architecture": "combined"}) for model in MODELS),
    ],
)
def test_numpy_and_batched_scores_match_pykeen(alarm_data, method, overrides):
    parameters = resolve_parameters(method, {"dim": 16, "batches": 6, "layer_learning_rate": 0.05} | overrides)
    with use_seed_and_threads(0, 1, CPU):
        trainer = Trainer(alarm_data, parameters, Optimizer(CPU, 0.1, 0.05), 0)
        embedding = trainer.run_epochs(None, 1).embedding
    network = trainer.network
    network.interaction.module.eval()
    targets = torch.tensor(np.unique(alarm_data.triples[:, ::2]))
    for step in (0, 1, 5):
        sources, steps = torch.zeros_like(targets), torch.full_like(targets, step)
        with torch.no_grad():
            pykeen_scores = network.score_triples(sources, steps, targets).numpy()
            queries = network.compute_queries(network.embed_entities(sources, steps), network.embed_steps(steps))
            batched_scores = network.score_candidates(sources, steps, queries, targets)[0].numpy()
        pykeen_scores = -(pykeen_scores**2) if parameters.model == "rotate" else pykeen_scores
        numpy_scores = embedding.score_entities(np.array([0]), step)[0, targets.numpy()] / parameters.scale
        assert pykeen_scores.std() > 1e-3
        np.testing.assert_allclose(numpy_scores, batched_scores, atol=1e-4)
        np.testing.assert_allclose(numpy_scores - numpy_scores[0], pykeen_scores - pykeen_scores[0], atol=1e-4)


def test_sampled_softmax_matches_cross_entropy_and_its_gradient():
    scores = torch.randn(5, 7, generator=torch.Generator().manual_seed(0), requires_grad=True)
    targets, log_corrections = torch.tensor([0, 3, 3, 6, 1]), torch.arange(7.0) / 3
    actual = SampledSoftmax.apply(scores, targets, log_corrections, 2.0)
    logits = 2 * scores + log_corrections * (torch.arange(7) != targets[:, None])
    expected = torch.nn.functional.cross_entropy(logits, targets)
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(torch.autograd.grad(actual, scores), torch.autograd.grad(expected, scores))


@pytest.mark.parametrize("loss", ["softmax", "margin"])
@pytest.mark.parametrize("model", MODELS)
def test_model_fits_training_triples(alarm_data, model, loss):
    embedding = train_small_model(alarm_data, model, loss=loss, batches=200, dropout=0).embedding
    assert compute_mrr(embedding, alarm_data, add_inverse_edges(alarm_data.triples)) > 0.2  # random: under 0.1


@pytest.mark.parametrize(
    ("method", "architecture"),
    [("teke", "shared"), *((method, kind) for method in EVENT_METHODS[1:] for kind in ("shared", "combined"))],
)
def test_event_method_predicts_source_of_zero_shot_event(alarm_data, method, architecture):
    overrides = {"alpha": 0.1} if method == "ekl-auto" else {}  # the default collapses the vectors of so few events
    embedding = train_small_model(alarm_data, method, architecture=architecture, dim=32, **overrides).embedding
    alarms, steps, machines = build_zero_shot_rows(alarm_data).T
    predicted_machines = embedding.score_entities(alarms, steps[0])[:, machines].argmax(axis=1)
    assert (predicted_machines == np.arange(6)).sum() >= 5


@pytest.mark.parametrize("method", ["ekl-full", "ekl-cause"])
def test_event_loss_raises_zero_shot_mrr_from_random_initialisation(alarm_data, method):
    mrr_with_loss, mrr_without_loss = (
        compute_mrr(
            train_small_model(alarm_data, method, span=0, alpha=alpha, batches=400).embedding,
            alarm_data,
            build_zero_shot_rows(alarm_data),
        )
        for alpha in (10, 0)
    )
    assert mrr_with_loss > mrr_without_loss + 0.3


def test_seed_makes_run_reproducible_and_caller_state_is_restored(alarm_data):
    random_state, thread_count = torch.get_rng_state(), torch.get_num_threads()
    vectors, same_seed_vectors, other_seed_vectors = (
        train_small_model(alarm_data, "ekl-full", seed=seed, batches=10).embedding.arrays["entities"]
        for seed in (1, 1, 2)
    )
    assert np.array_equal(vectors, same_seed_vectors)
    assert not np.array_equal(vectors, other_seed_vectors)
    assert torch.equal(random_state, torch.get_rng_state())
    assert torch.get_num_threads() == thread_count


def test_early_stopping_returns_best_checkpoint(alarm_data):
    mrr_values, checkpoints = iter([0.1, 0.5, 0.4, 0.5, 0.9]), []

    def record_checkpoint(embedding):
        checkpoints.append(embedding)
        return next(mrr_values)

    result = train_small_model(alarm_data, "transe", record_checkpoint, batches=1000, patience=2)
    assert (len(checkpoints), result.mrr) == (4, 0.5)
    assert result.embedding is checkpoints[1]
    assert not np.array_equal(checkpoints[1].arrays["entities"], checkpoints[3].arrays["entities"])


@pytest.mark.parametrize("learning_rate", [1e3, 1e30])
@pytest.mark.parametrize("model", ["rotate", "complex"])
def test_divergence_raises_error(alarm_data, model, learning_rate):
    with pytest.raises(DivergedError, match="lower --param learning_rate"):
        train_small_model(alarm_data, model, learning_rate=learning_rate)


@pytest.mark.parametrize("method", [*MODELS, *EVENT_METHODS])
def test_training_accepts_one_triple_and_one_event(method):
    data = LinkData.from_triples([("x:a", "x:p", "x:b")], [["x:a"]])
    scores = train_small_model(data, method, batches=3).embedding.score_entities(np.array([0]), 0)
    assert np.isfinite(scores).tolist() == [[True, True]]


@pytest.mark.parametrize("method", ["tucker", "hitter", "ekl-full", "ekl-auto"])
def test_loss_is_computed_on_selected_device(alarm_data, method):
    """The meta device holds no values, but mixing it with the CPU is an error, so it substitutes for a GPU."""
    optimizer = Optimizer(torch.device("meta"), 0.1, 0.1)
    trainer = Trainer(alarm_data, resolve_parameters(method, {"dim": 16}), optimizer, 0)
    loss = next(iter(trainer.graph_loss)) + (trainer.event_model.compute_loss(4) if trainer.event_model else 0)
    assert loss.device.type == "meta"


def test_windows_do_not_cross_case_boundaries():
    data = LinkData.from_triples([], [["x:a1", "x:a2", "x:a3"], ["x:b1"], ["x:c1", "x:c2"]])
    sampler = WindowSampler(data, np.random.default_rng(0))
    centres, contexts, is_in_case = sampler.sample_windows(300, build_symmetric_offsets(5))
    windows = np.column_stack([centres, np.where(is_in_case, contexts, -1)])
    assert np.unique(windows, axis=0).tolist() == [
        [0, -1, -1, 1, 2],
        [1, -1, 0, 2, -1],
        [2, 0, 1, -1, -1],
        [3, -1, -1, -1, -1],
        [4, -1, -1, 5, -1],
        [5, -1, 4, -1, -1],
    ]


def test_ranks_are_filtered_and_ties_get_mean_rank():
    entities = np.array([[1.0], [5.0], [4.0], [2.0], [2.0], [2.0]], dtype=np.float32)
    arrays = {"entities": entities, "relations": np.ones((2, 1), np.float32), "trained": np.ones(6, bool)}
    embedding = Embedding(arrays, replace(resolve_parameters("distmult", {}), dim=1))
    rows = np.array([[0, 0, 1], [0, 0, 3]])
    assert compute_filtered_ranks(embedding, rows, Adjacency.from_triples(rows, 6)).tolist() == [1, 3]
