"""End-to-end workflows on the demo store, in Chromium."""

import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
from openpyxl import load_workbook
from playwright.sync_api import expect

from kgstore.readers.models.process_graph import build_process_graph
from support.pages import EXAMPLE_DIRECTORY, build_resource_path, find_first_iri, find_top_prediction, validate_bpmn
from support.server import start_server

expect.set_options(timeout=90_000)


def click_link(page, name):
    page.get_by_role("link", name=name).first.click()


def click_button(page, name):
    page.get_by_role("button", name=name, exact=True).first.click()


def test_navigate_from_search_to_model_prediction_rule_and_run(page, demo_server):
    page.goto(demo_server.url)
    page.keyboard.press("/")
    page.keyboard.type("it change poland\n")
    click_link(page, "IT change, Poland")
    expect(page.locator("svg a.task").first).to_be_visible()
    page.locator("svg a.task.predicted").click()
    value = page.locator("h1 a").inner_text()
    expect(page.locator(".prediction-summary .lead")).to_contain_text(value)
    expect(page.locator("svg .arrow.predicted")).to_have_count(1)
    expect(page.get_by_role("heading", name="Alternatives")).to_be_visible()
    prediction = page.url

    click_link(page, "Run the rule")
    expect(page.locator("tr", has_text="unnamed task (IT change, Poland)")).to_contain_text(value)
    page.goto(prediction)
    page.locator(".rule > p > a").first.click()
    expect(page.locator(f".prediction a.value[href='{prediction.removeprefix(demo_server.url)}']")).to_be_visible()
    click_link(page, "activity by")
    expect(page.locator("svg.plot circle").first).to_be_visible()
    expect(page.locator("main")).to_contain_text("threshold")


def test_navigate_from_log_to_case_and_alignment(page, demo_server):
    page.goto(demo_server.url + build_resource_path(find_first_iri(demo_server, "?model kg:discoveredFrom ?iri")))
    expect(page.locator("svg a", has_text="Enter order")).to_contain_text("240")
    page.locator(".variants a").first.click()
    expect(page.locator(".steps li a").first).to_be_visible()
    steps = page.locator(".steps li a").all_inner_texts()
    click_link(page, "Align it with the discovered model")
    expect(page.locator(".moves .both > :first-child")).to_have_text(steps)

    page.goto(demo_server.url + build_resource_path(find_top_prediction(demo_server, "kg:automatedBy", "?subject")))
    expect(page.locator(".segment.predicted").first).to_contain_text("Could be automated by")


def test_navigate_from_ticket_queue_to_triage(page, demo_server):
    page.goto(demo_server.url + "/tickets")
    click_link(page, "High")
    assert set(page.locator("tbody .tag").all_inner_texts()) == {"high"}
    click_link(page, "URGENT: the web shop is down")
    expect(page.locator(".ticket-text mark.negative").first).to_have_text("URGENT")
    expect(page.locator(".triage details[open]")).to_contain_text("Similar solved tickets")


def test_console_runs_queries_and_downloads_results(page, demo_server):
    page.goto(demo_server.url + "/console")
    click_link(page, "recommendations")
    expect(page.locator("tbody a").first).to_be_visible()
    page.get_by_label("Query", exact=True).fill('SELECT * { VALUES (?a ?b ?c) { ("=1+1" "007" 5) } }')
    page.keyboard.press("Control+Enter")
    expect(page.locator("td")).to_have_text(["=1+1", "007", "5"])
    page.goto(page.url)  # the URL alone must reproduce the results
    with page.expect_download() as download:
        click_link(page, "Spreadsheet")
    with download.value.path().open("rb") as file:
        cells = load_workbook(file).active[2]
    assert [(cell.value, cell.data_type) for cell in cells] == [("=1+1", "s"), ("007", "s"), ("5", "s")]

    page.get_by_label("Query", exact=True).fill("SELECT * {\n  ?s ?p }")
    click_button(page, "Run")
    expect(page.get_by_role("alert")).to_contain_text("?s ?p } ^")
    assert "400" in page.errors.pop()


def test_review_with_keyboard_shortcuts(page, demo_server):
    page.goto(demo_server.url + "/review")
    expect(page.get_by_role("button", name="Accept")).to_have_count(0)
    click_link(page, "Sign in")
    page.get_by_label("Token").fill(demo_server.token)
    page.keyboard.press("Enter")
    page.get_by_label("Task").select_option("template")
    page.get_by_label("Confidence from").fill("50")
    click_button(page, "Filter")
    page.wait_for_url("**/review?task=template*")
    rows = page.locator(".prediction .statement")
    initial_rows = rows.all_inner_texts()

    def press_keys(*keys, expected_notice):
        page.wait_for_load_state()
        with page.expect_navigation():
            for key in keys:
                page.keyboard.press(key)
        expect(page.get_by_role("status")).to_contain_text(expected_notice)

    press_keys("j", "j", "a", expected_notice="Accepted")
    assert rows.all_inner_texts() == [initial_rows[0], *initial_rows[2:]]
    press_keys("r", expected_notice="Rejected")  # the focus has stayed on the second row
    assert rows.all_inner_texts() == [initial_rows[0], *initial_rows[3:]]
    press_keys("u", expected_notice="undone")
    page.keyboard.press("c")
    expect(page.locator("input:focus")).to_be_visible()
    press_keys(*"Fax", "Enter", expected_notice="Corrected: Fax")
    assert demo_server.select('SELECT * { ?ticket kg:template/skos:prefLabel "Fax" }')

    click_link(page, "Decided")
    for remaining_count in (1, 0):
        click_button(page, "Undo")
        expect(page.locator(".decisions li")).to_have_count(remaining_count)
    page.goto(demo_server.url + "/review?task=template&min=50")
    assert rows.all_inner_texts() == initial_rows


def test_sign_in_link_allows_setting_connector(page, demo_server):
    page.goto(next(word for word in demo_server.log.split() if "/sign-in?token=" in word))
    page.goto(demo_server.url + build_resource_path(find_top_prediction(demo_server, "kg:automatedBy", "?subject")))
    page.get_by_label("Automated by").fill("Fax machine")
    page.keyboard.press("Enter")
    expect(page.locator("dd", has_text="by review")).to_contain_text("Fax machine")
    click_button(page, "Undo")
    expect(page.get_by_text("Fax machine")).to_have_count(0)


def download_bpmn(page):
    with page.expect_download() as download:
        click_button(page, "Download BPMN")
    return download.value.path().read_bytes()


def test_modeller_builds_new_model(page, demo_server):
    page.goto(demo_server.url + "/modeller")
    recommendations, tasks = page.locator("button.value:visible"), page.locator("svg .task > title")
    expect(recommendations).to_have_count(3)
    page.get_by_label("Name", exact=True).fill("Classify change")
    page.keyboard.press("Enter")
    expect(tasks).to_have_text(["Classify change"])
    page.keyboard.press("Enter")  # the focus is on adding a task
    expect(tasks).to_have_count(2)
    expect(page.locator(".prediction").first).to_contain_text("right after “Classify change”")
    page.get_by_text("Show more").click()
    expect(recommendations).to_have_count(10)
    assert len({"Analyse impact", "Analyze impact"} & set(recommendations.all_inner_texts())) == 1
    expect(page.locator(".prediction", has_text="Analyse impact").filter(has_text="other spelling")).to_contain_text(
        "Analyze impact"
    )
    top_name = recommendations.first.inner_text()
    recommendations.first.click()
    expect(tasks).to_have_text(["Classify change", top_name])
    click_button(page, "Task")
    expect(tasks).to_have_count(3)
    click_button(page, "Undo")
    expect(tasks).to_have_count(2)
    page.reload()
    expect(tasks).to_have_text(["Classify change", top_name])
    click_button(page, "End")
    expect(page.locator("svg .end")).to_have_count(1)
    graph = build_process_graph(validate_bpmn(download_bpmn(page)))
    assert [(graph.names[a], graph.names[b]) for a, b in graph.edges] == [("Classify change", top_name)]


def test_modeller_edits_stored_model_and_uploaded_file(page, demo_server, sample_data):
    page.goto(demo_server.url + build_resource_path(find_first_iri(demo_server, '?iri rdfs:label "IT change, Poland"')))
    stored_name = page.locator(".prediction a.value").first.inner_text()
    click_link(page, "Open in the modeller")
    expect(page.locator("button.value").first).to_have_text(stored_name)
    page.get_by_label("BPMN file").set_input_files({"name": "x.bpmn", "mimeType": "text/xml", "buffer": b"<a>"})
    click_button(page, "Open file")
    expect(page.get_by_role("alert")).to_contain_text("not well-formed")
    assert "400" in page.errors.pop()
    page.get_by_label("BPMN file").set_input_files(sample_data / "models/purchasing/purchasing-spain.bpmn")
    click_button(page, "Open file")
    expect(page.get_by_role("group", name="Diagram of Purchasing, Spain")).to_be_visible()
    task_count = page.locator("svg .task").count()
    page.locator("svg .task").first.click()
    expect(page.locator("#modeller:not([aria-busy])")).to_be_visible()
    click_button(page, "Task")
    expect(page.locator("svg .task")).to_have_count(task_count + 1)
    validate_bpmn(download_bpmn(page))


def test_pages_fit_phone_width_and_support_dark_mode(page, demo_server):
    page.set_viewport_size({"width": 360, "height": 700})
    page.emulate_media(color_scheme="dark")
    subjects = [
        find_top_prediction(demo_server, predicate, "?subject")
        for predicate in ("kg:hasLabel", "kg:template", "kg:automatedBy")
    ]
    iris = [
        *subjects,
        find_top_prediction(demo_server, "kg:nextActivity"),
        find_first_iri(demo_server, "?iri a kg:EventLog"),
    ]
    for path in ["/", "/review", "/tickets", "/console?name=why", "/modeller", *map(build_resource_path, iris)]:
        page.goto(demo_server.url + path)
        assert page.evaluate("document.documentElement.scrollWidth") <= 360, path
    assert page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(20, 23, 28)"


@pytest.fixture
def example_url():
    with ThreadingHTTPServer(
        ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=EXAMPLE_DIRECTORY)
    ) as file_server:
        threading.Thread(target=file_server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{file_server.server_port}"
        file_server.shutdown()


def test_bpmn_js_opens_exported_file_and_gets_same_recommendation(page, demo_server, demo_store, example_url):
    page.goto(demo_server.url + "/modeller")
    page.get_by_label("Name", exact=True).fill("Create invoice")
    page.keyboard.press("Enter")
    expect(page.locator("svg .task")).to_contain_text("Create invoice")
    click_button(page, "Task")
    expect(page.locator("svg .task")).to_have_count(2)
    top_name, bpmn = page.locator("button.value").first.inner_text(), download_bpmn(page).decode()
    with start_server(demo_store, "--cors", example_url) as server:
        page.goto(f"{example_url}/?server={server.url}")
        page.locator(".djs-shape").wait_for()
        assert page.evaluate("async (xml) => (await modeler.importXML(xml)).warnings.map(String)", bpmn) == []
        page.locator("[data-element-id=task_1]").click()
        expect(page.locator("#names button").first).to_have_text(top_name)
        page.locator("#names button").first.click()
        assert page.evaluate("modeler.get('elementRegistry').get('task_1').businessObject.name") == top_name
