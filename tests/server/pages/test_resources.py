"""Resource pages and their RDF descriptions, and reviews over HTTP."""

import jsonschema
import pytest
import rdflib

from kgstore.mapping.ontology import load_ontology_triples
from kgstore.mapping.vocabulary import KG, RDF
from support.pages import (
    ACCEPT_HTML,
    build_resource_path,
    extract_texts,
    fetch_page,
    find_first_iri,
    find_top_prediction,
)


def test_page_of_each_class_and_its_links_resolve(demo_server):
    pattern = """{ ?member a ?class } UNION { GRAPH <urn:kgstore:graph:predictions> { ?member a ?class } }
        FILTER isIRI(?member)"""
    members = demo_server.select(f"SELECT (MIN(?member) AS ?iri) {{ {pattern} }} GROUP BY ?class")
    assert len(members) > 25
    link_by_type = {}
    for path in ["/", *(build_resource_path(member["iri"]) for member in members)]:
        for link in fetch_page(demo_server, path).xpath("//main//a/@href"):
            assert link.startswith("/") and not link.startswith("//")
            link_type = link.split("/")[2] if link.startswith("/id/") else link.partition("%23")[0][:40]
            link_by_type.setdefault((link_type, link.partition("links=")[2][:3], link.partition("format=")[2]), link)
    assert len(link_by_type) > 25
    for link in link_by_type.values():
        assert demo_server.get(link).status_code == 200, link


def test_ontology_class_pages_show_comment(demo_server):
    classes = {
        triple.subject.value
        for triple in load_ontology_triples()
        if triple.predicate == RDF.type and triple.object.value.endswith("#Class")
    }
    class_iris = sorted(iri for iri in classes if iri.startswith(KG.iri))
    assert KG.Ticket.value in class_iris
    for iri in class_iris:
        assert extract_texts(fetch_page(demo_server, build_resource_path(iri)), "//p[contains(@class, 'lead')]"), iri


@pytest.mark.parametrize("media_type", ["text/turtle", "application/ld+json", "application/n-triples"])
@pytest.mark.filterwarnings("ignore:ConjunctiveGraph is deprecated")  # rdflib's JSON-LD parser uses it
def test_rdf_description_has_facts_and_no_predictions(demo_server, media_type):
    node = find_top_prediction(demo_server, "kg:hasLabel", "?subject")
    response = demo_server.get("/id/" + node.partition("/id/")[2], headers={"Accept": f"text/html;q=0.5, {media_type}"})
    assert response.headers["Content-Type"].startswith(media_type)
    expected = demo_server.store.query(f"CONSTRUCT {{ ?s ?p ?o }} {{ ?s ?p ?o FILTER (<{node}> IN (?s, ?o)) }}")
    assert len(expected) > 0
    assert set(rdflib.Graph().parse(data=response.text, format=media_type)) == set(expected)
    term = demo_server.get(build_resource_path(KG.hasLabel.value), headers={"Accept": media_type})
    assert "has label" in term.text


@pytest.mark.parametrize(
    "path",
    [
        "/id/model/none",
        build_resource_path("urn:none"),
        build_resource_path("no iri"),
        build_resource_path("_:b"),
        "/none",
    ],
)
def test_unknown_resource_returns_404(demo_server, path):
    assert extract_texts(fetch_page(demo_server, path, 404), "//h1") == ["Not found"]
    assert demo_server.get(path, headers={"Accept": "text/turtle"}).status_code == 404


@pytest.mark.parametrize(
    "path",
    ["/review?min=x", "/review?min=90&max=10", "/review?task=x", "/search?q=a&page=0", "/resource", "/console?query="],
)
def test_invalid_parameter_shows_error_message(demo_server, path):
    assert extract_texts(fetch_page(demo_server, path, 400), "//*[@role='alert']")[0]


def test_pagination_lists_each_link_once(demo_server):
    path, links = build_resource_path(KG.Ticket.value, links="in", via="rdf:type"), []
    while path:
        page = fetch_page(demo_server, path)
        links += page.xpath("//ul[@class='results']//a/@href")
        path = next(iter(page.xpath("//a[@rel='next']/@href")), None)
    assert len(links) == len(set(links)) == demo_server.store.info()["counts"]["tickets"] > 50


def test_directly_follows_map_matches_sparql_counts(demo_server):
    log = find_first_iri(demo_server, "?model kg:discoveredFrom ?iri")
    counts = demo_server.select(f"""SELECT ?name (COUNT(*) AS ?n) {{ ?type kg:inLog <{log}> ; rdfs:label ?name .
        ?event kg:eventType ?type }} GROUP BY ?name""")
    page = fetch_page(demo_server, build_resource_path(log, detail="detailed"))
    drawn_counts = {box.findtext("title"): box.xpath(".//tspan")[-1].text.split()[0] for box in page.xpath("//svg/a")}
    assert counts
    assert drawn_counts == {row["name"]: row["n"] for row in counts}
    (example,) = page.xpath("(//ol[@class='variants']//a/@href)[1]")
    assert extract_texts(fetch_page(demo_server, example), "//ol[@class='steps']//a") == extract_texts(
        page, "//ol[@class='variants']/li[1]//span"
    )


def test_review_api_accepts_prediction_and_marks_model_stale(demo_server):
    response_description = demo_server.get("/api/openapi.json").json()["paths"]["/api/review/{action}"]["post"][
        "responses"
    ]["200"]
    (prediction,) = demo_server.get("/api/review", params={"task": "complexity", "limit": 1}).json()["predictions"]
    answer = demo_server.post(
        "/api/review/accept", json={"iri": prediction["prediction"]}, headers=demo_server.auth_headers
    ).json()
    jsonschema.validate(answer, response_description["content"]["application/json"]["schema"])
    assert demo_server.get("/api/decisions").json() == answer
    assert demo_server.query(f'ASK {{ <{prediction["subject"]}> kg:complexity "{prediction["value"]}" }}').json()[
        "boolean"
    ]
    assert "settled" in fetch_page(demo_server, build_resource_path(prediction["prediction"])).text_content()
    assert "accepted" in fetch_page(demo_server, build_resource_path(answer["decisions"][0]["decision"])).text_content()
    assert extract_texts(fetch_page(demo_server, "/"), "//li[.//b='complexity']//span[contains(@class, 'tag')]") == [
        "stale"
    ]
    assert demo_server.post(
        "/api/review/undo", json={"iri": [prediction["prediction"]]}, headers=demo_server.auth_headers
    ).ok
    assert demo_server.get("/api/decisions").json() == {"decisions": []}


def test_rejected_triple_is_excluded_from_online_predictions(demo_server):
    records = demo_server.store.review("link", most=0.99)
    prediction = next(record for record in records if record["rank"] == 1 and record["object"].startswith("http"))
    subject, predicate, value = (prediction[key] for key in ("subject", "predicate", "object"))

    def check_proposed():
        ranks = "VALUES ?rank { 1 2 3 4 5 6 7 8 9 10 }"
        objects = demo_server.select(
            f"SELECT ?iri {{ {ranks} BIND (kgf:predict(<{subject}>, <{predicate}>, ?rank) AS ?iri) }}"
        )
        subjects = demo_server.select(
            f"SELECT * {{ {ranks} BIND (kgf:predictSubject(<{predicate}>, <{value}>, ?rank) AS ?iri) }}"
        )
        (answer,) = demo_server.post("/api/predict/link", json={"subject": subject, "predicate": predicate}).json()[
            "answers"
        ]
        return [
            value in [row.get("iri") for row in objects],
            subject in [row.get("iri") for row in subjects],
            value in [record["value"] for record in answer["predictions"]],
        ]

    assert check_proposed() == [True] * 3
    demo_server.store.reject(prediction["prediction"])
    assert check_proposed() == [False] * 3
    demo_server.store.undo(prediction["prediction"])


def test_review_requires_token_and_same_origin(demo_server):
    history, form = (
        demo_server.store.history(),
        {"action": "accept", "iri": find_top_prediction(demo_server, "kg:hasLabel")},
    )
    cookies = demo_server.get("/sign-in", params={"token": demo_server.token}, allow_redirects=False).cookies
    for status, options in [
        (401, {}),
        (403, {"headers": ACCEPT_HTML}),
        (403, {"cookies": cookies, "headers": {"Origin": "http://elsewhere.example"}}),
        (403, {"cookies": cookies, "headers": {"Sec-Fetch-Site": "cross-site"}}),
    ]:
        assert demo_server.post("/review", data=form, **options).status_code == status
        assert demo_server.post("/api/review/accept", json=form, **options).status_code in (401, 403)
    for body in ({}, [], {"iri": 5}, {"iri": ["a:b", "a:c"], "value": "x"}, {"iri": form["iri"]}):
        assert demo_server.post("/api/review/correct", json=body, headers=demo_server.auth_headers).status_code == 400
    assert demo_server.store.history() == history

    for action in ("accept", "undo"):
        redirect_form = form | {"action": action, "next": "//elsewhere.example/\\\r\nX: y"}
        response = demo_server.post("/review", data=redirect_form, cookies=cookies, allow_redirects=False)
        assert response.headers["Location"].startswith("/elsewhere.example/%5C%0D%0A")
