"""The context that every benchmark receives: its input at one size, temporary stores, and the results file."""

import sys
import tempfile
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from benchmarks.inputs import Input
from benchmarks.measurements import REAL, SMALL, Measurement, append_measurement
from benchmarks.report import format_progress_line
from benchmarks.resource_usage import ResourceUsage, run_kgstore
from kgstore import KGStore

# Limits on growth: the factor by which a time increases from the real input to the tenfold one.
MAX_SCAN_GROWTH = 13.0  # for an O(n log n) operation on the whole input
MAX_INDEXED_GROWTH = 3.0  # for an operation that an index should make independent of the store's size


class Baseline(NamedTuple):
    """A result to compare with, and the target range of kgstore's result divided by it."""

    name: str
    result: ResourceUsage | float
    max_ratio: float | None = None
    min_ratio: float | None = None


@dataclass(frozen=True)
class BenchmarkContext:
    """The settings of a benchmark run, and its current feature, size and input."""

    data_directory: Path  # the public data sets
    run_directory: Path  # deleted at the end of the run
    generated_directory: Path  # the cache of generated inputs
    results_path: Path
    selected_inputs: Sequence[str] = ()
    anyburl_jar: Path | None = None
    feature: str = ""
    size: str = REAL
    input: Input | None = None
    temp_directory: Path = Path()  # deleted when the current input is done
    store_cache: dict[tuple[Path, ...], tuple[Path, ResourceUsage]] = field(default_factory=dict)  # by loaded files

    @property
    def input_name(self) -> str:
        """The name of the current input, or "" if there is none."""
        return self.input.name if self.input else ""

    @property
    def input_path(self) -> Path:
        """The file or directory of the current input at the current size."""
        assert self.input
        return self.prepare_input(self.input)

    @property
    def dataset_directory(self) -> Path:
        """The directory of the current input's real data set, which also holds its test questions and answers."""
        assert self.input
        return (self.data_directory / self.input.source).parent

    def prepare_input(self, input_: Input) -> Path:
        """Return the path of `input_` at the current size, generating it if necessary."""
        return input_.prepare_path(self.data_directory, self.size, self.generated_directory)

    def run_on_inputs(
        self,
        benchmark: Callable[[BenchmarkContext], None],
        *all_sizes: Input,
        real_size: Sequence[Input] = (),
        on_request: Sequence[Input] = (),
    ) -> None:
        """Call `benchmark` with a context for each input that applies at the current size.

        The inputs `all_sizes` apply at every size, and `real_size` only at the real one. If `--input` is given, exactly
        the inputs that it names apply, which may include those in `on_request`.
        """
        default_inputs = [*all_sizes, *(real_size if self.size == REAL else ())]
        selected = [input_ for input_ in (*all_sizes, *real_size, *on_request) if input_.name in self.selected_inputs]
        for input_ in selected if self.selected_inputs else default_inputs:
            with tempfile.TemporaryDirectory(dir=self.run_directory) as temp_directory:
                input_context = replace(self, input=input_, temp_directory=Path(temp_directory))
                with input_context.catch_failure():
                    benchmark(input_context)

    @contextmanager
    def catch_failure(self) -> Iterator[None]:
        """Record an exception in the `with` block as a failed measurement, and suppress it."""
        try:
            yield
        except Exception as error:
            traceback.print_exc()
            cause = f"{type(error).__name__}: {str(error).strip()[-150:]}"
            self._save_measurement(Measurement(self.feature, self.input_name, "", "", self.size, note=cause))

    def load_store(self, *files: Path) -> tuple[Path, ResourceUsage]:
        """Return a private store that holds `files` (default: the current input), and the usage of loading them.

        The same files are loaded once in a run, and each call returns a copy of that store.
        """
        files = files or (self.input_path,)
        if files not in self.store_cache:
            store = self.run_directory / "stores" / str(len(self.store_cache))
            self.store_cache[files] = store, run_kgstore(store, "load", *files, "--name", self.input_name)
        store, usage = self.store_cache[files]
        store_copy = Path(tempfile.mkdtemp(dir=self.temp_directory)) / "store"
        KGStore(store).backup(store_copy)
        return store_copy, usage

    def build_demo_store(self) -> Path:
        """Return the demo store, building it on the first call.

        Building it compiles the numba kernels, so benchmarks call this to exclude compilation from their times.
        """
        store = self.run_directory / "stores" / "demo"
        if not store.exists():
            run_kgstore(store, "demo", "--no-serve")
        return store

    def record_result(
        self,
        metric: str,
        interface: str,
        result: ResourceUsage | float,
        *baselines: Baseline,
        unit: str = "",
        note: str = "",
        min_value: float | None = None,
        max_value: float | None = None,
        max_megabytes: float | None = None,
        max_growth: float | None = None,
    ) -> None:
        """Save `result` as one measurement for each of `baselines`, and one for the targets on its own value.

        `interface` is how kgstore was called, such as "CLI", or "" for a quality metric. The `min_` and `max_`
        parameters are targets. None are defined for small inputs, so they are dropped at that size.
        """
        if isinstance(result, ResourceUsage):
            unit, max_growth = "s", max_growth or MAX_SCAN_GROWTH
        value, cpu_seconds, megabytes = _unpack_result(result)
        measurement = Measurement(
            self.feature,
            self.input_name,
            metric,
            interface,
            self.size,
            value,
            unit,
            cpu_seconds,
            megabytes,
            note=note,
            lower_bound=min_value,
            upper_bound=max_value,
            max_megabytes=max_megabytes,
            max_growth=max_growth,
        )
        rows = [measurement] if not baselines or min_value is not None or max_value is not None else []
        for baseline in baselines:
            value, cpu_seconds, megabytes = _unpack_result(baseline.result)
            rows.append(
                replace(
                    measurement,
                    baseline=baseline.name,
                    baseline_value=value,
                    baseline_cpu_seconds=cpu_seconds,
                    baseline_megabytes=megabytes,
                    lower_bound=baseline.min_ratio,
                    upper_bound=baseline.max_ratio,
                )
            )
        for row in rows:
            self._save_measurement(
                replace(row, lower_bound=None, upper_bound=None, max_megabytes=None) if self.size == SMALL else row
            )

    def _save_measurement(self, measurement: Measurement) -> None:
        append_measurement(self.results_path, measurement)
        print(format_progress_line(measurement), file=sys.stderr, flush=True)


def _unpack_result(result: ResourceUsage | float) -> tuple[float, float | None, float | None]:
    """Return the value, CPU seconds and megabytes of `result`."""
    return result if isinstance(result, ResourceUsage) else (float(result), None, None)
