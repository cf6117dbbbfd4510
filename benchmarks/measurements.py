"""A measurement with its baseline and targets, and the JSON Lines file that stores measurements."""

import json
import operator
from dataclasses import dataclass
from pathlib import Path

from benchmarks.data_files import read_records
from kgstore.runtime.record_layout import RecordLayout

SIZES = SMALL, REAL, TENFOLD = "small", "real", "tenfold"

_LAYOUT = RecordLayout(
    feature="feature",
    input="input",
    metric="what",
    interface="interface",
    size="size",
    value="value",
    unit="unit",
    cpu_seconds="cpu",
    megabytes="megabytes",
    baseline="peer",
    baseline_value="peer_value",
    baseline_cpu_seconds="peer_cpu",
    baseline_megabytes="peer_megabytes",
    lower_bound="least",
    upper_bound="most",
    max_megabytes="most_megabytes",
    max_growth="most_growth",
    note="note",
)


@dataclass(frozen=True)
class Measurement:
    """The value of one metric for one input and size: a row of the report."""

    feature: str
    input: str
    metric: str
    interface: str
    size: str
    value: float | None = None  # None if the benchmark failed; `note` then holds the error
    unit: str = ""
    cpu_seconds: float | None = None
    megabytes: float | None = None
    baseline: str = ""
    baseline_value: float | None = None
    baseline_cpu_seconds: float | None = None
    baseline_megabytes: float | None = None
    lower_bound: float | None = None  # both bounds apply to `ratio` if there is a baseline, and otherwise to `value`
    upper_bound: float | None = None
    max_megabytes: float | None = None
    max_growth: float | None = None  # growth is the value at the tenfold size divided by that at the real size
    note: str = ""

    @property
    def key(self) -> tuple[str, ...]:
        """The fields that identify this measurement across sizes."""
        return self.feature, self.input, self.metric, self.interface, self.baseline

    @property
    def ratio(self) -> float | None:
        """`value` divided by `baseline_value`, if that is defined."""
        return self.value / self.baseline_value if self.value is not None and self.baseline_value else None

    def check_targets(self, growth: float | None) -> dict[str, bool]:
        """Return whether each applicable target is met, keyed by its description."""
        bounded_value, prefix = (self.ratio, "ratio ") if self.baseline else (self.value, "")
        targets = (
            (prefix + "≥ {:g}", bounded_value, operator.ge, self.lower_bound),
            (prefix + "≤ {:g}", bounded_value, operator.le, self.upper_bound),
            ("≤ {:,.0f} MB", self.megabytes, operator.le, self.max_megabytes),
            ("growth ≤ {:g}", growth, operator.le, self.max_growth),
        )
        return {
            template.format(bound): compare(value, bound)
            for template, value, compare, bound in targets
            if bound is not None and value is not None
        }


def append_measurement(path: Path, measurement: Measurement) -> None:
    """Append `measurement` to the JSON Lines file `path`."""
    fields: dict[str, object] = _LAYOUT.to_stored(measurement)
    with path.open("a") as file:
        print(json.dumps({name: value for name, value in fields.items() if value is not None}), file=file)


def read_measurements(path: Path) -> list[Measurement]:
    """Read the latest measurement for each key and size. A failure is kept until its input is measured again."""
    latest: dict[tuple[str, ...], Measurement] = {}
    for record in read_records(path):
        measurement = _LAYOUT.from_stored(Measurement, record)
        for failed_input in ("", measurement.input):
            latest.pop((measurement.size, measurement.feature, failed_input, "", "", ""), None)
        latest[measurement.size, *measurement.key] = measurement
    return list(latest.values())
