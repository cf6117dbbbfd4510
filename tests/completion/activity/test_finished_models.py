"""The predictions about finished models: missing steps, and labels that name the same step."""

from support.commands import build_chain_graph, write_json_lines


def test_missing_budget_check_is_predicted_in_sample(completed_models):
    rows = completed_models.query("missing-steps")
    (row,) = rows[(rows["model"] == "Purchasing, Spain") & (rows["missing"] == "Check budget")].itertuples()
    assert row.after == "Create purchase requisition"
    assert "“Check budget” comes between them" in row.why
    assert rows["confidence"].between(0.1, 1).all()


def test_missing_step_is_never_label_of_same_model(completed_models):
    predictions = """GRAPH <urn:kgstore:graph:predictions> {
        [] rdf:predicate kg:mayBeFollowedBy ; rdf:subject ?step ; rdf:object ?label }"""
    assert completed_models.query(f"ASK {{ {predictions} ?step kg:inProcess/^kg:inProcess/kg:hasLabel [] }}")
    assert not completed_models.query(f"ASK {{ {predictions} ?step kg:inProcess/^kg:inProcess/kg:hasLabel ?label }}")


def test_rare_label_is_matched_to_frequent_label(completed_models):
    rows = completed_models.query("same-steps")
    pairs = set(zip(rows["label"], rows["usualLabel"], strict=True))
    assert ("Send the invoice", "Send invoice") in pairs
    assert rows["confidence"].nunique() > len(rows) / 2
    assert not rows["calibrated"].any()
    assert not any("days passed" in label for label, _ in pairs)
    assert not completed_models.query("""ASK {
        GRAPH <urn:kgstore:graph:predictions> {
            [] rdf:predicate skos:closeMatch ; rdf:subject ?rare ; rdf:object ?frequent }
        ?rare ^kg:hasLabel/kg:inProcess/^kg:inProcess/kg:hasLabel ?frequent }""")


def test_sparql_functions_return_same_steps_and_missing_steps(completed_models):
    (row,) = completed_models.query("""SELECT ?name ?sentence { ?rare skos:prefLabel "Send the invoice"
        BIND(kgf:predict(?rare, skos:closeMatch, 1) AS ?label)
        BIND(kgf:explain(?rare, skos:closeMatch, ?label) AS ?sentence)
        LATERAL { ?label skos:prefLabel ?name } }""").itertuples()
    assert row.name == "Send invoice"
    assert "No model has both." in row.sentence
    (row,) = completed_models.query("""SELECT ?rule { ?label skos:prefLabel "Check budget" .
        ?step kg:inProcess/rdfs:label "Purchasing, Spain" ; kg:hasLabel/skos:prefLabel "Create purchase requisition"
        BIND(kgf:rule(?step, kg:mayBeFollowedBy, ?label) AS ?rule) }""").itertuples()
    assert "kg:mayBeFollowedBy" in row.rule


def test_evidence_reports_missing_calibration_with_few_models(store, tmp_path):
    models = [build_chain_graph(name, f"{name} in", "Pick", "Pack", "Ship", f"{name} out") for name in "ABC"]
    models.append(build_chain_graph("short", "Start", "Pick", "Ship"))
    store.load(write_json_lines(tmp_path / "models.jsonl", *models))
    store.complete("activity")
    (row,) = store.query("missing-steps").itertuples()
    assert (row.model, row.after, row.missing) == ("short", "Pick", "Pack")
    assert row.why.startswith("In 3 of 4 places")
    assert not row.calibrated
