"""`similar` ranks by content, and separates solved tickets from open duplicates."""

import random

import pytest

from kgstore.completion.tickets.boilerplate import BoilerplateFilter
from kgstore.predictions.online_inference import OnlinePredictor
from kgstore.predictions.triage import Triager

FOOTER = "Tämä viesti on luottamuksellinen ja tarkoitettu vain vastaanottajalle. Poista se heti laitteeltasi."


def build_words(rng, count):
    return " ".join("".join(rng.choices("abcdefghiklmnoprstuv", k=7)) for _ in range(count))


def build_mail(summary, body, sender):
    header = f"Lähettäjä: {sender.splitlines()[0]}"
    return f"{summary}\n{header}\nHei tiimi,\n{body}\n\nYstävällisin terveisin\n{sender}\n> {FOOTER}"


@pytest.fixture(scope="module")
def mails():
    rng = random.Random(0)
    summaries = [build_words(rng, 3) for _ in range(40)]
    return [build_mail(summary, f"{summary} {build_words(rng, 4)}", build_words(rng, 2)) for summary in summaries]


def fit_filter(texts):
    return BoilerplateFilter(BoilerplateFilter.fit(texts, [True] * len(texts)))


def test_boilerplate_is_learned_without_word_list(mails):
    mail = build_mail("Tulostin rikki", "Paperi on jumissa.\naino@example.org", "Aino Uusinimi")
    assert fit_filter(mails).extract_content(mail) == "Tulostin rikki\nPaperi on jumissa."


def test_recurring_alert_is_not_boilerplate(mails):
    alerts = [f"Disk alert on host {number}\nThe volume exceeds its quota." for number in range(8)]
    assert fit_filter(mails + alerts).extract_content(alerts[0]) == alerts[0]


def test_form_content_under_generic_summary_is_retained():
    rng = random.Random(1)
    forms = [f"Web form\nProblem: {build_words(rng, 5)}" for _ in range(30)]
    assert forms[0].partition("\n")[2] in fit_filter(forms).extract_content(forms[0])


def test_text_of_only_boilerplate_is_retained(mails):
    assert fit_filter(mails).extract_content(FOOTER) == FOOTER


def test_same_signature_does_not_outrank_same_content(store, write_tickets, mails):
    sender = "Aino Uusinimi\nOstolaskujen tiimivetäjä\nTampereen toimipiste"
    texts = [*mails, build_mail("Salasana", "Unohtui.", sender), build_mail("Vika", "Tulostin jumissa.", "Eero")]
    rows = [dict(zip(("summary", "description"), text.split("\n", 1), strict=True)) for text in texts]
    store.load(write_tickets([{"id": f"T-{index}", **row} for index, row in enumerate(rows)]))
    first, *others = store.triage(build_mail("Apua", "Tulostin ei toimi.", sender))["similar"]
    assert first["value"] == "T-41"
    assert "T-40" not in [other["value"] for other in others]


def test_shared_assignee_does_not_raise_confidence(store, write_tickets):
    rng = random.Random(2)
    rows = [
        {"id": index, "summary": f"the {build_words(rng, 4)}", "template": f"user{index % 5 // 4}"}
        for index in range(90)
    ]
    store.load(write_tickets(rows))
    unrelated, copy = store.answers(
        "similar", [{"summary": f"{rows[9]['summary'][:11]} {build_words(rng, 6)}"}, {"summary": rows[9]["summary"]}]
    )
    assert unrelated.predictions[0].confidence < 0.3 < 0.9 < copy.predictions[0].confidence
    assert not copy.predictions[0].calibrated


def test_marked_duplicates_calibrate_confidence(store, write_tickets):
    """Every tenth ticket is a copy of the one before it, and half of the copies are marked."""
    rng = random.Random(3)
    rows = [{"id": index, "summary": f"the {build_words(rng, 3)}", "duplicate of": ""} for index in range(1200)]
    for index in range(1, len(rows), 10):
        rows[index] |= {"summary": rows[index - 1]["summary"], "duplicate of": rng.choice([index - 1, ""])}
    store.load(write_tickets(rows))
    (answer,) = store.answers("similar", {"summary": rows[-1]["summary"]})
    assert answer.predictions[0].calibrated
    assert 0.3 < answer.predictions[0].confidence < 0.7


def test_solved_tickets_are_listed_apart_from_open_duplicates(store, write_tickets):
    """There are more open copies than the search's pool holds."""
    rows = [{"id": "S-1", "summary": "Mail server was slow", "status": "Closed", "resolution": "Restarted it."}]
    rows += [{"id": "O-1", "summary": "Order a server rack and cables", "status": "Open", "resolution": ""}]
    rows += [
        {"id": f"D-{index}", "summary": "Mail server is down", "status": "Open", "resolution": ""}
        for index in range(70)
    ]
    store.load(write_tickets(rows))
    store.complete("similar", top=2)
    answer = store.triage("Mail server is down", top=100)
    assert [(ticket["value"], ticket["resolution"]) for ticket in answer["similar"]] == [("S-1", "Restarted it.")]
    assert {ticket["value"] for ticket in answer["open_duplicates"]} == {row["id"] for row in rows[2:]}
    row = store.triage([{"summary": "Mail server is down"}], top=2).iloc[0]
    assert (row["triage_similar"], row["triage_similar_resolution"]) == ("S-1", "Restarted it.")
    assert row["triage_open_duplicates"].count("D-") == 2
    for predicate, prefix in (("kg:similarTo", "S-"), ("kg:possibleDuplicate", "D-")):
        ids = store.query(f"""SELECT ?id {{ ?ticket dcterms:identifier "D-3"
            GRAPH <urn:kgstore:graph:predictions> {{
                [] rdf:subject ?ticket ; rdf:predicate {predicate} ; rdf:object ?other ; kg:rank 1 }}
            FILTER (kgf:predict(?ticket, {predicate}, 1) = ?other) ?other dcterms:identifier ?id }}""")["id"]
        assert [ticket_id[:2] for ticket_id in ids] == [prefix]


def test_stale_model_lists_tickets_by_their_present_state(store, write_tickets):
    def load_statuses(*statuses):
        store.load(write_tickets([{"id": name, "summary": "VPN down", "status": status} for name, status in statuses]))

    load_statuses(("A", "Open"), ("B", "Closed"))
    store.train("similar")
    load_statuses(("A", "Closed"), ("B", "Reopened"))
    with store.directory.open_snapshot() as snapshot:
        (answer,) = Triager(OnlinePredictor(snapshot)).triage_input("VPN down", explain=False, top=5)
    assert [[ticket["value"] for ticket in answer[key]] for key in ("similar", "open_duplicates")] == [["A"], ["B"]]


def test_uncalibrated_complexity_does_not_withhold_single_template(store, write_tickets):
    rng = random.Random(4)
    topics = {"Outage": "Urgent: investigate the critical failure", "Toner": "Replace the toner"}
    store.load(
        write_tickets(
            [
                {"id": f"{name}-{index}", "summary": f"{text} {build_words(rng, 1)}", "template": name}
                for index in range(30)
                for name, text in topics.items()
            ]
        )
    )
    answer = store.triage(topics["Outage"])
    assert answer["complexity"]["level"] != "low"
    assert (answer["support"], [template["value"] for template in answer["templates"]]) == ("template", ["Outage"])
    uncalibrated_tasks = store.triage([{"summary": topics["Outage"]}]).iloc[0]["triage_uncalibrated"].split("; ")
    assert {"complexity", "similar"} <= set(uncalibrated_tasks)
