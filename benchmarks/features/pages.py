"""Latency of every HTML page in a large store: the synthetic orders, plus the sample data with its predictions.

The pages of large model repositories, logs and ticket tables are timed by the features of their tasks.
"""

import random
from importlib.resources import files
from urllib.parse import urlencode

from benchmarks import inputs
from benchmarks.context import BenchmarkContext
from benchmarks.generators import EX, format_order_term
from benchmarks.page_latency import REQUESTS_PER_PAGE, build_resource_url, measure_pages
from benchmarks.resource_usage import run_kgstore
from benchmarks.servers import serve_store
from kgstore.mapping.vocabulary import KG


def run_benchmarks(context: BenchmarkContext) -> None:
    """Measure the pages at the current size of the orders."""
    context.run_on_inputs(_measure_all_pages, inputs.ORDERS)


def _measure_all_pages(context: BenchmarkContext) -> None:
    context.build_demo_store()
    store, _ = context.load_store()
    run_kgstore(store, "load", *(files("kgstore") / "data" / sample for sample in ("models", "orders", "tickets")))
    run_kgstore(store, "complete", "activity", "next-event", "complexity", "template", "similar")
    order_count = inputs.ORDERS.get_item_count(context.size)
    numbers = random.Random(2).sample(range(order_count), REQUESTS_PER_PAGE)
    extra_pages = {
        "resource": [build_resource_url(format_order_term(number)[1:-1]) for number in numbers],
        "hub with a link from every order": [build_resource_url(EX + "Order")],
        "hub, later pages": [
            build_resource_url(EX + "Order", links="in", page=1 + index * order_count // 2000)
            for index in range(REQUESTS_PER_PAGE)
        ],
        "ontology class": [build_resource_url(KG.Event.value)],
        "search, many hits": [f"/search?q=order+{number % 100}" for number in numbers],
        "search, few hits": [f"/search?q=order+{number}" for number in numbers],
        "search, no hit": [f"/search?q=no+order{number}" for number in numbers],
        "console": [
            "/console?" + urlencode({"query": f"SELECT * {{ {format_order_term(number)} ?p ?o }}"})
            for number in numbers
        ],
    }
    with serve_store(store, "--workers", 1) as server:
        measure_pages(context, server, extra_pages)
