"""`validate --reason`, with the real HermiT."""

import pytest

from kgstore.errors import KgstoreError
from support.requirements import require_program

PREFIXES = """@prefix kg: <urn:kgstore:ontology#> . @prefix : <http://example.org/> .
@prefix owl: <http://www.w3.org/2002/07/owl#> . @prefix rdfs: <http://www.w3.org/2000/01/rdf-schema#> .
"""


@pytest.fixture
def java():
    require_program("java")


def test_completed_sample_is_consistent(completed_models, java):
    assert completed_models.validate(reason=True).contradictions == []


def test_only_contradictory_resources_are_reported(store, tmp_path, java):
    (tmp_path / "facts.ttl").write_text(f"""{PREFIXES}
        :both a kg:Ticket, kg:Activity .
        :by-domain a kg:Ticket ; kg:followedBy :consistent .
        :Pump owl:disjointWith :Valve . :Booster rdfs:subClassOf :Pump .
        :by-user-axiom a :Booster, :Valve . :valid a :Booster .""")
    store.load(tmp_path / "facts.ttl")
    report = store.validate(reason=True)
    reported = {example.focus for problem in report.contradictions for example in problem.examples}
    assert reported == {f"<http://example.org/{name}>" for name in ("both", "by-domain", "by-user-axiom")}
    assert not report.valid


def test_missing_java_is_reported(completed_models, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(KgstoreError, match="needs Java"):
        completed_models.validate(reason=True)
