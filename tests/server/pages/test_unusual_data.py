"""Pages escape markup in the data, and render for empty, read-only and malformed stores."""

import csv
from urllib.parse import urlencode

import pytest
from lxml import html

from kgstore import KGStore
from support.commands import build_chain_graph, write_json_lines
from support.pages import (
    build_resource_path,
    extract_texts,
    fetch_page,
    find_first_iri,
    find_top_prediction,
    validate_bpmn,
)
from support.server import create_tiny_store, start_server

MARKUP = """</title></textarea>"'><img src=x onerror=alert(1)><script>alert(2)</script> {{7*7}} } ; DROP ALL #"""
IRIS = ["javascript:alert(3)", "http://localhost:7878/id/a/../b", "http://localhost:7878/id/it's%20é?x=1#y"]
HUB_LINK_COUNT = 6000
CLASSES_WITH_PAGE = ("Prediction", "Rule", "Run", "Decision", "ProcessModel", "Activity", "Case", "EventLog")


def write_csv(path, *rows):
    with path.open("w", newline="") as file:
        csv.writer(file).writerows(rows)
    return path


@pytest.fixture(scope="module")
def malformed_data_server(tmp_path_factory):
    directory = tmp_path_factory.mktemp("malformed")
    store = KGStore(directory / "store")
    models = [
        build_chain_graph(f"{MARKUP} {n}", f"first {MARKUP}", f"then {MARKUP}" if n else None, f"Café {n}")
        for n in range(4)
    ]
    store.load(write_json_lines(directory / "models.jsonl", *models), name="<b>\"'")
    steps = [(MARKUP, f"{n} {MARKUP}", f"2025-01-01T10:0{n}:00Z", MARKUP) for n in range(3)]
    store.load(write_csv(directory / "log.csv", ("case", "activity", "timestamp", "resource"), *steps))
    tickets = [(f"T{n}", f"urgent {MARKUP}", f"reset &lt;i&gt; {MARKUP}", "Open") for n in range(2)]
    store.load(write_csv(directory / "tickets.csv", ("id", "summary", "description", "status"), *tickets))
    escaped_markup = MARKUP.replace('"', '\\"')
    (directory / "malformed.ttl").write_text(
        "@prefix kg: <urn:kgstore:ontology#> . @prefix rdfs: <http://www.w3.org/2000/01/rdf-schema#> .\n"
        + "".join(
            f'<{iri}> rdfs:label "{escaped_markup}"@en ; <urn:x:see> <{IRIS[0]}>, [ <urn:x:is> 1 ] .\n' for iri in IRIS
        )
        + "".join(f"<urn:x:{n}> <urn:x:near> <urn:x:hub> .\n" for n in range(HUB_LINK_COUNT))
        + "".join(
            f"<urn:x:{class_name}> a kg:{class_name} ; kg:inProcess <urn:x:ProcessModel> ; "
            'kg:bounds "nan x" ; kg:inLog "x" .\n'
            for class_name in CLASSES_WITH_PAGE
        )
    )
    store.complete("activity", "complexity", method="rules")
    store.load(directory / "malformed.ttl")
    with start_server(store, "--write") as server:
        server.store = store
        yield server


def test_markup_is_escaped_on_every_page(malformed_data_server, page):
    page.goto(f"{malformed_data_server.url}/sign-in?token={malformed_data_server.token}")
    model = find_first_iri(malformed_data_server, "?iri a kg:ProcessModel")
    iris = [
        find_first_iri(malformed_data_server, f"?iri a kg:{class_name}")
        for class_name in ("Label", "EventLog", "Case", "Event", "Ticket")
    ]
    iris += [
        model,
        *IRIS,
        find_top_prediction(malformed_data_server, "kg:hasLabel"),
        find_first_iri(malformed_data_server, "GRAPH <urn:kgstore:graph:predictions> { ?iri a kg:Rule }"),
    ]
    requests = [
        ("/search", "q", MARKUP),
        ("/console", "query", f"SELECT * {{ ?s rdfs:label ?o }} # {MARKUP}"),
        ("/modeller", "model", model),
    ]
    for path in [
        *map(build_resource_path, iris),
        "/review",
        "/tickets",
        *(f"{route}?{urlencode({name: text})}" for route, name, text in requests),
    ]:
        response = page.goto(malformed_data_server.url + path)
        assert "default-src 'none'" in response.headers["content-security-policy"]
        assert "onerror=alert(1)" in page.locator("main").text_content(), path
        assert page.locator("main img, main script, a[href^=javascript]").count() == 0, path
        assert "{7*7}" in response.text() and ">49<" not in response.text()


def test_rule_with_markup_in_labels_runs(malformed_data_server):
    prediction = fetch_page(
        malformed_data_server, build_resource_path(find_top_prediction(malformed_data_server, "kg:hasLabel"))
    )
    results = fetch_page(malformed_data_server, prediction.xpath("//a[.='Run the rule']/@href")[0])
    assert f"then {MARKUP}" in extract_texts(results, "//td")


def test_links_to_unusual_iris_resolve(malformed_data_server):
    links = fetch_page(malformed_data_server, build_resource_path(IRIS[0], links="in")).xpath("//td[1]/a/@href")
    assert sorted(
        extract_texts(fetch_page(malformed_data_server, link), "//p[@class='identity']/code")[0] for link in links
    ) == sorted(IRIS)
    value_links = fetch_page(malformed_data_server, build_resource_path(IRIS[0])).xpath("//dd//a/@href")
    assert len(value_links) >= len(IRIS)
    for link in value_links:
        fetch_page(malformed_data_server, link)
    assert (
        MARKUP
        in extract_texts(fetch_page(malformed_data_server, build_resource_path(MARKUP), 404), "//*[@role='alert']")[0]
    )


def test_resources_with_class_but_no_properties_render(malformed_data_server):
    rows = malformed_data_server.select("SELECT ?iri { ?iri kg:inProcess <urn:x:ProcessModel> }")
    assert sorted(row["iri"] for row in rows) == sorted(f"urn:x:{class_name}" for class_name in CLASSES_WITH_PAGE)
    for row in rows:
        page = fetch_page(malformed_data_server, build_resource_path(row["iri"]))
        assert extract_texts(page, "//p[@class='identity']/code") == [row["iri"]]


def test_high_degree_resource_is_truncated_and_paginated(malformed_data_server):
    assert len(fetch_page(malformed_data_server, build_resource_path("urn:x:hub")).xpath("//dd//li")) < 20
    last_page = fetch_page(
        malformed_data_server, build_resource_path("urn:x:hub", links="in", page=HUB_LINK_COUNT // 50)
    )
    assert len(last_page.xpath("//tbody/tr")) == 50 and not last_page.xpath("//a[@rel='next']")


def test_search_ignores_case_accents_and_word_order(malformed_data_server):
    assert extract_texts(fetch_page(malformed_data_server, "/search?q=2+CAFE"), "//ul[@class='results']//a") == [
        "Café 2"
    ]
    assert not extract_texts(fetch_page(malformed_data_server, "/search?q=cafe+7+nothing"), "//ul[@class='results']//a")


def test_modeller_works_without_javascript_and_sanitizes_file_name(malformed_data_server):
    form = fetch_page(
        malformed_data_server,
        "/modeller?" + urlencode({"model": find_first_iri(malformed_data_server, "?iri a kg:ProcessModel")}),
    ).get_element_by_id("modeller")
    edited = malformed_data_server.post(
        "/modeller", data=dict(form.fields) | {"command": "rename", "name": f"\x00own {MARKUP}"}
    )
    response = malformed_data_server.post(
        "/modeller/download", data=dict(html.fromstring(edited.text).get_element_by_id("modeller").fields)
    )
    assert response.headers["Content-Disposition"] == "attachment; filename=title-textarea-img-src-x-onerror-alert.bpmn"
    assert f"own {MARKUP}" in [node.name for node in validate_bpmn(response.content).nodes]


def test_run_page_shows_online_metrics(malformed_data_server):
    store = malformed_data_server.store
    for middle_name in (None, f"then {MARKUP}"):
        path = write_json_lines(
            store.path.parent / "late.jsonl", build_chain_graph("late", f"first {MARKUP}", middle_name, "Done")
        )
        store.load(path, replace=True)
        store.complete("activity")
    run = fetch_page(
        malformed_data_server,
        build_resource_path(
            find_first_iri(malformed_data_server, 'GRAPH <urn:kgstore:graph:predictions> { ?iri kg:task "activity" }')
        ),
    )
    assert "1 of 1 were right" in run.text_content()
    assert len(run.xpath("//svg[@aria-label='Reliability on later facts']/circle")) == 1


def test_pages_render_for_untrained_and_empty_read_only_store(store):
    with start_server(create_tiny_store(store)) as server:
        assert "kgstore complete" in fetch_page(server, "/").text_content()
        assert "kgstore train activity" in fetch_page(server, "/modeller").text_content()
        assert "--write" in fetch_page(server, "/review").text_content()
        assert server.post("/review", data={"action": "undo", "iri": "urn:x"}).status_code == 403
        assert extract_texts(fetch_page(server, "/search?q=stock"), "//ul[@class='results']//a") == ["Check stock"]
        store.remove("tiny.jsonl")
        assert "kgstore load" in extract_texts(fetch_page(server, "/"), "//ol")[0]
        assert not extract_texts(fetch_page(server, "/search?q=stock"), "//ul[@class='results']//a")
        for path in ("/tickets", "/review/decisions", "/console"):
            fetch_page(server, path)
