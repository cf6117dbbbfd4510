"""`KGStore`, the Python API. It has one method for each command of the CLI, except `serve` and `demo`.

*Facts* are the triples that were loaded, written or accepted. A *task*, such as `activity` or `template`, is a kind of
missing triple to predict, and a *method* is an algorithm for a task. A *generation* is the state of the store after one
write. Imports are lazy, so a call loads only the libraries that it needs.
"""

import json
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, Literal, Self, overload

lazy import pandas as pd
lazy import rdflib

from kgstore import results
from kgstore.completion.tickets import DEFAULT_MENU_SIZE
from kgstore.errors import InputError
from kgstore.mining import DEFAULT_MAX_ACTIVITIES, DEFAULT_NOISE
from kgstore.store import StoreDirectory
from kgstore.text.table_output import convert_to_records
lazy from kgstore.completion.evaluation import evaluate_methods
lazy from kgstore.completion.registry import get_task
lazy from kgstore.completion.spec import as_list
lazy from kgstore.facts.export import export_store
lazy from kgstore.facts.join_decisions import decide_join
lazy from kgstore.facts.name_resolution import resolve_resource
lazy from kgstore.facts.purge import purge_data
lazy from kgstore.facts.remove import remove_data
lazy from kgstore.facts.rollback import roll_back_store
lazy from kgstore.jobs.discover import discover_models
lazy from kgstore.jobs.local import apply_update, read_query_results
lazy from kgstore.jobs.overview import read_history, read_store_info
lazy from kgstore.jobs.publish import publish_facts
lazy from kgstore.jobs.review import correct_value, decide_predictions, undo_decisions
lazy from kgstore.jobs.triage import Tickets, triage_tickets
lazy from kgstore.jobs.upgrade import rename_outdated_concepts
lazy from kgstore.loading.inputs import convert_to_input_path, read_input_file
lazy from kgstore.loading.load import load_paths
lazy from kgstore.loading.options import LoadOptions
lazy from kgstore.mapping.decisions import Verdict
lazy from kgstore.mapping.joins.listing import list_joins
lazy from kgstore.mapping.joins.model import Status
lazy from kgstore.predictions.answer_table import build_answer_frame
lazy from kgstore.predictions.model_store import add_remembered_option
lazy from kgstore.predictions.online_inference import OnlinePredictor
lazy from kgstore.predictions.outdated_models import retrain_outdated_models
lazy from kgstore.predictions.review_queue import read_decisions, read_pending_predictions
lazy from kgstore.predictions.stored_predictions import StoredPredictions
lazy from kgstore.predictions.training import complete_tasks, train_tasks
lazy from kgstore.runtime.cluster import connect_cluster
lazy from kgstore.runtime.parallel import iter_with_executor, use_executor
lazy from kgstore.sparql.named_queries import resolve_query_text, resolve_update_text
lazy from kgstore.store.backup import create_backup, restore_backup
lazy from kgstore.validation import validate_snapshot
lazy from kgstore.validation.entailment.explanation import EntailmentExplainer

type PathLike = str | os.PathLike[str]
# The path of a file, its content, or the records that it would have as JSON Lines: one, several, or a DataFrame's rows.
type Inputs = PathLike | bytes | Mapping[str, object] | Iterable[Mapping[str, object]] | pd.DataFrame

DEFAULT_TOP = 10
DEFAULT_THRESHOLD = 0.5


class KGStore:
    """The store in the directory `path`.

    An instance holds nothing open, and every call sees the latest generation. Each write is atomic. Expected failures
    raise a subclass of `KgstoreError`.

    Only `load` and `restore` create the store. `base` is the prefix of the IRIs that `load` mints, and can be set only
    for a new store. `cluster` is the address of a Dask scheduler, whose workers then parse, train and predict.
    """

    def __init__(self, path: PathLike, base: str | None = None, cluster: str | None = None) -> None:
        self.path = _parse_path(path, "path")
        self._base_iri = base
        self.cluster = cluster

    @property
    def directory(self) -> StoreDirectory:
        """The store's low-level interface, for snapshots and transactions."""
        return StoreDirectory(self.path)

    @contextmanager
    def on_cluster(self) -> Iterator[None]:
        """Send the parallel work of any kgstore code in the block to `self.cluster`, if that is set."""
        with connect_cluster(self.cluster) as executor, use_executor(executor):
            yield

    def load(self, *paths: PathLike | pd.DataFrame, **options: Any) -> results.LoadSummary:
        """Load the files, directories and archives at `paths`. If one is invalid, nothing is loaded.

        A DataFrame is read like a CSV file of its columns, named "dataframe".
        `options` are those of `kgstore load`, such as `name`, `replace` or `case_column`; `--as` is `format`, and
        `--class` is `class_`.
        """
        input_paths = [
            convert_to_input_path(_parse_path(path, "paths") if isinstance(path, str) else path) for path in paths
        ]
        if not options.get("dry_run"):
            rename_outdated_concepts(self.path)
        with self.on_cluster():
            return load_paths(self.path, self._base_iri, input_paths, LoadOptions(**options))

    def joins(self) -> list[results.JoinRecord]:
        """Return the key joins: those that have links, then the suggested ones, then the removed ones."""
        with self.directory.open_snapshot() as snapshot:
            return list_joins(snapshot)

    def add_join(self, source: str, target: str) -> results.JoinRecord:
        """Link each record to the one that has its value of the column `source` in the column `target`.

        The names are SET.COLUMN, as `joins` returns them, or those of a log and a model.
        """
        return decide_join(self.directory, source, target, Status.ADDED)

    def remove_join(self, source: str, target: str) -> results.JoinRecord:
        """Remove the join of the columns `source` and `target` with its links. No later load restores it."""
        return decide_join(self.directory, source, target, Status.REMOVED)

    def remove(
        self, *names: str, older_than: str | None = None, purge: bool = False, dry_run: bool = False
    ) -> results.Removal:
        """Remove the collections, files, tickets, cases or process models with these `names`.

        `older_than` (a date, or an age such as "90d") selects only the tickets and cases that ended before then.
        `purge` erases the data irreversibly, with the store's whole history. `dry_run` only counts.
        """
        return (purge_data if purge else remove_data)(self.directory, names, older_than, dry_run)

    def train(self, *tasks: str, method: str | None = None, **settings: object) -> list[results.TaskOutcome]:
        """Fit and store a model for each of `tasks`, by default for every task that has facts to learn from.

        `method` replaces the task's default method. `settings` are the tasks' options, such as `seed`.
        """
        rename_outdated_concepts(self.path)
        with self.on_cluster():
            return train_tasks(self.directory, tasks, method, settings)

    def complete(
        self,
        *tasks: str,
        method: str | None = None,
        top: int = DEFAULT_TOP,
        threshold: float | None = None,
        precision: float | None = None,
        **settings: object,
    ) -> list[results.TaskOutcome]:
        """Predict the missing triples of `tasks` and replace their stored predictions, training first where needed.

        The `top` candidates are stored for each missing triple. One with a confidence of at least `threshold`, in
        [0, 1] and by default 0.5, also enters the inferred graph. `precision` instead selects each task's threshold, so
        that this share of its inferred triples is expected to be correct. `tasks`, `method` and `settings` are as for
        `train`, except that `method` defaults to the one that was trained last.
        """
        if top < 1:
            raise InputError(f"top must be at least 1, got {top}.")
        if threshold is not None and precision is not None:
            raise InputError("--precision selects the threshold, so give either --precision or --threshold.")
        threshold = DEFAULT_THRESHOLD if threshold is None else threshold
        rename_outdated_concepts(self.path)
        with self.on_cluster():
            return complete_tasks(self.directory, tasks, method, settings, top, threshold, precision)

    def answers(
        self,
        task: str,
        inputs: Inputs,
        method: str | None = None,
        top: int = DEFAULT_TOP,
        explain: bool = False,
        **settings: object,
    ) -> Iterator[results.Answer]:
        """Yield the `top` predictions of `task` for each of `inputs`, as they are computed. Nothing is stored.

        `method` defaults to the one that was trained last. If its model is missing or stale, one is fitted for this
        call. `settings` are the task's options. An invalid input gets an answer with an `error`. Evidence is always
        available on demand; `explain` computes it in advance, in parallel.
        """
        content = _read_inputs(inputs)
        retrain_outdated_models(self.directory)
        with self.directory.open_snapshot() as snapshot, connect_cluster(self.cluster) as executor:
            answers = OnlinePredictor(snapshot, fit_missing=True).predict(task, content, top, method, settings, explain)
            try:
                yield from iter_with_executor(executor, answers)
            except InputError as error:
                raise error.with_file(str(inputs)) if error.line and isinstance(inputs, str | Path) else error from None

    def predict(
        self,
        task: str,
        inputs: Inputs,
        explain: bool = False,
        *,
        method: str | None = None,
        top: int = DEFAULT_TOP,
        **settings: object,
    ) -> pd.DataFrame:
        """Return the result of `answers`, with the same parameters, as a table with one row for each prediction.

        The columns are `id`, `rank`, `value`, `confidence` and `error`, and with `explain` also `evidence` and `rule`.
        Numbers add `lower_bound` and `upper_bound`, and any uncalibrated prediction adds `calibrated`.
        """
        return build_answer_frame(self.answers(task, inputs, method, top, explain, **settings), explain)

    def triage(
        self, tickets: Tickets, top: int = DEFAULT_MENU_SIZE, explain: bool = False
    ) -> results.TriageAnswer | pd.DataFrame:
        """Predict the complexity of new `tickets`, and their `top` templates and similar past tickets.

        One ticket, as its text or a dict of its fields, gives a dict. A table (a `Path`, bytes, a list of dicts or a
        DataFrame) gives a DataFrame with added `triage_*` columns. A `str` is never read as a file name. `explain` adds
        the evidence.
        """
        with self.on_cluster():
            return triage_tickets(self.directory, tickets, top, explain)

    def discover(
        self,
        log: str | None = None,
        name: str | None = None,
        noise: float = DEFAULT_NOISE,
        activities: int = DEFAULT_MAX_ACTIVITIES,
    ) -> list[results.DiscoveredModel]:
        """Discover and store a process model from the event log `log`, by default from every loaded log.

        `log` is a name, file, collection or IRI. `name` names the model. `noise`, in [0, 1], is the threshold for
        ignoring infrequent behaviour. Only the `activities` most frequent activities are modelled.
        """
        rename_outdated_concepts(self.path)
        return discover_models(self.directory, log, name, noise, activities)

    @overload
    def explain(self, iri: str, entail: Literal[False] = False) -> list[results.StoredPredictionRecord]: ...

    @overload
    def explain(self, iri: str, entail: Literal[True]) -> list[results.EntailmentRecord]: ...

    def explain(self, iri: str, entail: bool = False) -> Sequence[Mapping[str, object]]:
        """Return the stored prediction `iri` with its evidence, or all predictions about the resource `iri`.

        With `entail`, return instead the entailed triples about the resource, with their premises. A ticket or a case
        can also be given by its id.
        """
        with self.directory.open_snapshot() as snapshot:
            resource = resolve_resource(snapshot, iri)
            if entail:
                return EntailmentExplainer(snapshot).explain_resource(resource)
            return StoredPredictions(snapshot).explain_resource(resource.value)

    def review(
        self, task: str | None = None, least: float = 0.0, most: float = 1.0, limit: int = 20
    ) -> list[results.PendingPrediction]:
        """List up to `limit` stored predictions that await a decision, the most confident first.

        `task` selects one task. `least` and `most` are the minimum and the maximum confidence, in [0, 1].
        """
        with self.directory.open_snapshot() as snapshot:
            return read_pending_predictions(snapshot, task, least, most, limit)

    def accept(self, *predictions: str) -> list[results.DecisionRecord]:
        """Turn the stored `predictions`, given by their IRIs, into facts. Return the decisions."""
        return decide_predictions(self.directory, predictions, Verdict.ACCEPTED)

    def reject(self, *predictions: str) -> list[results.DecisionRecord]:
        """Prevent the stored `predictions`, given by their IRIs, from being made again. Return the decisions."""
        return decide_predictions(self.directory, predictions, Verdict.REJECTED)

    def correct(self, iri: str, value: str, property_: str | None = None) -> results.DecisionRecord:
        """Store `value` as a fact instead of the value of the prediction `iri`. Return the decision.

        With `property_` (a task name or an IRI), no prediction is needed: `iri` is the IRI or id of the subject.
        """
        return correct_value(self.directory, iri, value, property_)

    def undo(self, *iris: str) -> list[results.DecisionRecord]:
        """Undo decisions, given by their `iris` or by those of their predictions. Return the undone decisions."""
        return undo_decisions(self.directory, iris)

    def decisions(self, task: str | None = None) -> list[results.DecisionRecord]:
        """List the decisions of `task`, by default of all tasks, the newest first."""
        with self.directory.open_snapshot() as snapshot:
            return read_decisions(snapshot, task)

    def evaluate(
        self,
        task: str,
        methods: str | Sequence[str] = (),
        test: Inputs | None = None,
        answers: Inputs | None = None,
        **settings: object,
    ) -> list[results.EvaluationRecord]:
        """Measure each of `methods` on `task`, by default the default method and its baselines. Nothing is stored.

        Without `test`, part of the store's data is held out. With it, the methods train on the whole store. `test` has
        finished examples, or inputs as for `predict` whose correct values are in `answers`, as records of "id" and
        "answer". `settings` are the task's options.
        """
        if answers is not None and test is None:
            raise InputError("--answers requires --test, the file of inputs that the answers belong to.")
        contents = (None if inputs is None else _read_inputs(inputs) for inputs in (test, answers))
        with self.directory.open_snapshot() as snapshot, self.on_cluster():
            spec = get_task(task)
            overrides = add_remembered_option(snapshot, spec, settings)
            return evaluate_methods(snapshot, spec, as_list(methods), overrides, *contents)

    def query(
        self,
        sparql: PathLike,
        *,
        bind: Mapping[str, object] | None = None,
        infer: bool = False,
        entail: bool = False,
        strict_dataset: bool = False,
        allow_service: Sequence[str] = (),
        timeout: float | None = None,
        memory: int | None = None,
    ) -> pd.DataFrame | bool | rdflib.Graph:
        """Run `sparql`, which is a query's text, the name of a shipped query, or the path of a file.

        Return a DataFrame for SELECT, a bool for ASK, and an rdflib `Graph` for CONSTRUCT and DESCRIBE.

        `bind` maps parameters, declared as `VALUES ?name { ... }`, to a value or a list of values. `infer` adds the
        confidently predicted triples to the default graph, and `strict_dataset` excludes the user's named graphs from
        it. `entail` adds what the facts entail under OWL 2 RL. `allow_service` lists the URLs that SERVICE may call.
        `timeout` is in seconds, with no limit by default. `memory` is in MB, by default half of the machine's memory.
        """
        return read_query_results(
            self.directory,
            resolve_query_text(sparql),
            bind=bind,
            infer=infer,
            entail=entail,
            strict_dataset=strict_dataset,
            allow_service=allow_service,
            timeout=timeout,
            memory=memory,
        )

    def update(
        self,
        sparql: PathLike,
        *,
        bind: Mapping[str, object] | None = None,
        infer: bool = False,
        entail: bool = False,
        strict_dataset: bool = False,
        allow_service: Sequence[str] = (),
        timeout: float | None = None,
        memory: int | None = None,
    ) -> results.UpdateResult:
        """Run the SPARQL update `sparql`, given as text or as the path of a file, as one atomic write.

        The other parameters are those of `query`. `allow_service` also lists the URLs that LOAD may read.
        """
        return apply_update(
            self.directory,
            resolve_update_text(sparql),
            bind=bind,
            infer=infer,
            entail=entail,
            strict_dataset=strict_dataset,
            allow_service=allow_service,
            timeout=timeout,
            memory=memory,
        )

    def validate(self, reason: bool = False) -> results.ValidationReport:
        """Check the data against the SHACL shapes. `reason` also checks OWL consistency, with HermiT (needs Java)."""
        with self.directory.open_snapshot() as snapshot:
            return validate_snapshot(snapshot, reason)

    def export(
        self,
        output: BinaryIO,
        *,
        format: str | None = None,
        predictions: bool = False,
        reifies: bool = False,
        model: str | None = None,
        log: str | None = None,
    ) -> None:
        """Write the facts as RDF, the process model `model` as BPMN, or the event log `log` as XES, to `output`.

        `format` is a file extension such as "ttl"; RDF defaults to "nq". A model can also be "pnml", and an
        object-centric log "jsonocel". `predictions` adds the predictions in their
        named graphs, and `reifies` adds them with RDF 1.2 triple terms.
        """
        with self.directory.open_snapshot() as snapshot:
            export_store(snapshot, output, format, predictions, reifies, model, log)

    def publish(
        self,
        url: str,
        graph: str | None = None,
        *,
        predictions: bool = False,
        replace: bool = False,
        token: str | None = None,
    ) -> int:
        """Send the facts to `graph` on the Graph Store Protocol server at `url`. Return the number of triples.

        `graph` is an IRI or "default". `predictions` adds the resources that describe the predictions. `replace` allows
        overwriting a graph that is not empty. `token` is a bearer token.
        """
        with self.directory.open_snapshot() as snapshot:
            return publish_facts(snapshot, url, graph, predictions, replace, token)

    def info(self) -> results.StoreInfo:
        """Summarise what is loaded, which tasks are trained, and which of their models are stale."""
        with self.directory.open_snapshot() as snapshot:
            return read_store_info(snapshot, self.path)

    def history(self) -> list[results.HistoryEntry]:
        """List the generations that the store retains, the oldest first."""
        return read_history(self.directory)

    def rollback(self, generation: int | None = None) -> int:
        """Restore the content of `generation`, and return its id. By default, undo the last write not yet undone."""
        return roll_back_store(self.directory, generation)

    def compact(self) -> bool:
        """Compact the database, which speeds up queries after large loads. Return False if it was compact already."""
        return self.directory.compact_database()

    def backup(self, directory: PathLike) -> int:
        """Copy the current generation to the new `directory`, which is then a store too. Return the generation's id."""
        return create_backup(self.directory, _parse_path(directory, "directory"))

    def restore(self, directory: PathLike) -> Self:
        """Replace this store's content with that of the backup in `directory`, or create it from that. Return self."""
        restore_backup(_parse_path(directory, "directory"), self.path)
        return self


def _parse_path(path: PathLike, parameter_name: str) -> Path:
    """Expand `path`. Raise `InputError` if it is blank, which `Path` would take for the current directory."""
    if not isinstance(path, str | os.PathLike) or not os.fspath(path).strip():
        raise InputError(f"{parameter_name} must name a file or directory, got {path!r}.")
    return Path(path).expanduser()


def _read_inputs(inputs: Inputs) -> bytes:
    """Return `inputs` as the content of a file. Records become JSON Lines."""
    if isinstance(inputs, bytes):
        return inputs
    if isinstance(inputs, str | os.PathLike):
        return read_input_file(Path(inputs).expanduser())
    return "\n".join(json.dumps(record, default=_convert_to_json) for record in convert_to_records(inputs)).encode()


def _convert_to_json(value: object) -> object:
    """Convert a numpy scalar or array to Python's types, and anything else, such as a timestamp, to a string."""
    return value.tolist() if hasattr(value, "tolist") else str(value)
