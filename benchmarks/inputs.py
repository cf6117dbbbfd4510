"""The named benchmark inputs. Each has three sizes: small, real (the public data set) and tenfold."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from benchmarks import generators
from benchmarks.measurements import REAL, SMALL, TENFOLD

_SEED = 12  # no method was tuned on inputs generated with this seed


@dataclass(frozen=True)
class Input:
    """A data set, and the generator that scales it."""

    name: str
    source: str  # relative to the data directory; empty for a synthetic input
    generate: Callable[..., Path]
    suffix: str  # of the generated file; empty for a directory
    small_count: int
    real_count: int

    def get_item_count(self, size: str) -> int:
        """Return the number of models, cases, tickets or triples at `size`."""
        return {SMALL: self.small_count, REAL: self.real_count, TENFOLD: 10 * self.real_count}[size]

    def prepare_path(self, data_directory: Path, size: str, cache_directory: Path) -> Path:
        """Return the input's path at `size`. Unless it is a real file, generate it once in `cache_directory`."""
        if size == REAL and self.source and self.suffix:
            return data_directory / self.source
        path = cache_directory / size / f"{self.name}{self.suffix}"
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            sources = [data_directory / self.source] if self.source else []
            self.generate(*sources, self.get_item_count(size), path.with_name(f"unfinished-{path.name}"), _SEED).rename(
                path
            )
        return path


def _define_models(name: str, model_count: int) -> Input:
    return Input(name, f"activity/{name}/train-bpmn.tar.xz", generators.generate_bpmn_files, "", 20, model_count)


def _define_xes_log(name: str, file_name: str, case_count: int) -> Input:
    return Input(name, f"files/logs/{file_name}", generators.generate_xes_log, ".xes.gz", 100, case_count)


def _define_csv_log(directory: str, name: str, case_count: int) -> Input:
    return Input(name, f"{directory}/{name}/train.csv.gz", generators.generate_csv_log, ".csv", 60, case_count)


def _define_tickets(name: str, ticket_count: int) -> Input:
    generate = partial(generators.generate_tickets, add_hours=False)
    return Input(name, f"tickets/{name}/train.csv.gz", generate, ".csv", 200, ticket_count)


def _define_graph(name: str, triple_count: int) -> Input:
    return Input(name, f"links/{name}/train.nt.gz", generators.generate_graph, ".nt", 1000, triple_count)


CAMUNDA, HDBPMN, MIXED = _define_models("camunda", 2445), _define_models("hdbpmn", 485), _define_models("mixed", 368)

HELPDESK_XES = _define_xes_log("helpdesk-xes", "helpdesk.xes.gz", 4580)
SEPSIS_XES = _define_xes_log("sepsis-xes", "sepsis.xes.gz", 1050)
BPIC = _define_xes_log("bpic2012", "bpic2012.xes.gz", 13_087)
ROAD_TRAFFIC = _define_xes_log("road-traffic", "road-traffic.xes.zip", 150_370)

HELPDESK, SEPSIS = _define_csv_log("next-event", "helpdesk", 3664), _define_csv_log("next-event", "sepsis", 840)
PAPER, NEW_PROCESSES = _define_csv_log("connectors", "paper", 144), _define_csv_log("connectors", "new-processes", 139)

SIP, SERVICEDESK = _define_tickets("sip", 8212), _define_tickets("servicedesk", 6304)
HADOOP = _define_tickets("hadoop", 2438)

CODEX, WN18RR = _define_graph("codex-s", 32_888), _define_graph("wn18rr", 86_835)
MANUFACTURING, TRAFFIC = _define_graph("manufacturing", 4690), _define_graph("traffic", 13_033)
TREE_2, TREE_3 = _define_graph("process-tree-2", 2421), _define_graph("process-tree-3", 8366)
TREE_5 = _define_graph("process-tree-5", 17_384)
AIFB = Input("aifb", "real-graphs/aifb.nt.gz", generators.generate_graph, ".nt", 1000, 29_226)

ORDERS = Input("orders", "", generators.generate_orders, ".nt", 2000, 200_000)
HUB = Input("hub", "", generators.generate_hub_graph, ".nt", 1000, 1_000_000)

NAMES = [value.name for value in list(globals().values()) if isinstance(value, Input)]
