"""What a ticket's page shows after a review, and the response to a review from an outdated page."""

from support.pages import ACCEPT_HTML, build_resource_path, extract_texts, fetch_page


def test_ticket_page_shows_the_decision_and_an_outdated_review_gets_409(demo_server):
    (prediction,) = demo_server.store.review("complexity", limit=1)
    ticket, value, headers = prediction["subject"], prediction["value"], demo_server.auth_headers
    other_value = "low" if value == "high" else "high"

    def get_triage_texts(xpath):
        page = fetch_page(demo_server, build_resource_path(ticket))
        return extract_texts(page, f"//section[contains(@class, 'triage')]{xpath}")

    demo_server.store.reject(prediction["prediction"])
    assert f"No answer. A reviewer rejected “{value}”." in get_triage_texts("/p")
    assert value not in get_triage_texts("//b")
    response = demo_server.post("/api/review/accept", json={"iri": prediction["prediction"]}, headers=headers)
    assert (response.status_code, "a reviewer rejected" in response.text) == (409, True)

    form = {"action": "correct", "iri": ticket, "property": "complexity", "next": "/"}
    assert demo_server.post("/review", data=form | {"value": other_value}, headers=headers).ok
    response = demo_server.post("/review", data=form | {"value": "medium"}, headers=headers | ACCEPT_HTML)
    assert (response.status_code, "decided already" in response.text) == (409, True)
    assert f"{other_value} set by a reviewer" in get_triage_texts("/p")
    assert len(demo_server.store.decisions()) == 2
