"""The tasks `template` and `similar`."""

import csv
import random

import pytest

from kgstore.completion.fields.text import clean_text
from kgstore.completion.tickets.history import History
from kgstore.completion.tickets.spec import TEMPLATE
from kgstore.completion.tickets.supervised import LearnedTemplates
from kgstore.errors import InputError
from kgstore.readers.ticket import Template, Ticket


def predict_values(store, task, ticket, **options):
    return [prediction.value for prediction in next(store.answers(task, ticket, **options)).predictions]


def test_template_evidence_cites_words_and_precedents(ticket_store):
    prediction = next(ticket_store.answers("template", {"summary": "The toner of our printer is empty"})).predictions[0]
    assert prediction.value == "Fix a printer"
    assert {"toner", "printer"} <= {word.value for _, word in prediction.evidence.details}
    assert prediction.evidence.precedents
    for precedent in prediction.evidence.precedents:
        assert ticket_store.query(f"ASK {{ <{precedent}> kg:template {prediction.term} }}")


def test_unused_template_is_found_by_its_text(ticket_store):
    prediction = next(
        ticket_store.answers("template", {"summary": "I clicked a link in a suspicious mail"})
    ).predictions[0]
    assert prediction.value == "Report a phishing mail"
    assert 0.5 < prediction.confidence <= 0.75
    assert "No past ticket" in prediction.evidence.sentence
    assert "“suspicious”" in prediction.evidence.sentence


def test_templates_are_ranked_without_tickets(store, sample_data):
    store.load(sample_data / "tickets" / "templates.csv")
    assert (
        predict_values(store, "template", {"summary": "The VPN certificate has expired"})[0] == "Repair remote access"
    )
    assert store.triage("Good morning")["support"] == "menu"


@pytest.mark.parametrize(
    ("texts", "query"),
    [
        (("打印机无法打印文件", "忘记了登录密码", "网络连接经常中断"), "我的密码忘记了"),
        (("Принтер не печатает", "Забыл пароль от почты", "Пропадает сеть"), "Нужен сброс пароля почты"),
        (("प्रिंटर खराब है", "पासवर्ड भूल गया", "नेटवर्क बंद"), "नया पासवर्ड चाहिए"),
    ],
)
def test_non_latin_scripts_are_supported(store, write_tickets, texts, query):
    names = ("printer", "password", "network")
    store.load(
        write_tickets(
            [{"id": name, "summary": text, "template": name} for name, text in zip(names, texts, strict=True)]
        )
    )
    assert predict_values(store, "template", {"summary": query})[0] == "password"
    assert predict_values(store, "similar", {"summary": query})[0] == "password"


def test_table_sorted_by_template_trains_accurate_model(store, write_tickets, sample_data):
    with (sample_data / "tickets" / "tickets.csv").open(encoding="utf-8") as file:
        rows = [{key: row[key] for key in ("summary", "template")} for row in csv.DictReader(file) if row["template"]]
    past = sorted(rows[:240], key=lambda row: row["template"])
    store.load(write_tickets([{"id": number, **row} for number, row in enumerate(past)]))
    (record,) = store.evaluate("template", ["learned"], test=rows[240:])
    assert record["hits@1"] > 0.8
    assert record["ece"] < 0.15


def test_confidence_is_low_for_uninformative_text(store, write_tickets):
    rng = random.Random(1)

    def generate_tickets(count):
        words = [f"w{number}" for number in range(300)]
        return [{"summary": " ".join(rng.sample(words, 6)), "template": rng.choice("ABCD")} for _ in range(count)]

    store.load(write_tickets(generate_tickets(400)))
    confidences = [answer.predictions[0].confidence for answer in store.answers("template", generate_tickets(100))]
    assert 0.18 < sum(confidences) / len(confidences) < 0.35
    assert max(confidences) < 0.6


@pytest.mark.parametrize("task", ["complexity", "template", "similar"])
def test_answers_are_independent_of_batch(ticket_store, task):
    tickets = [
        {"id": "a", "summary": "VPN is slow", "priority": "High"},
        {"id": "b"},
        {"id": "c", "summary": "New laptop"},
    ]
    batch_answers = [answer.as_json(True) for answer in ticket_store.answers(task, tickets)]
    assert "no text" in batch_answers[1]["error"]
    for index in (0, 2):
        assert [answer.as_json(True) for answer in ticket_store.answers(task, [tickets[index]])] == [
            batch_answers[index]
        ]


def test_similar_cites_resolution_and_excludes_query_ticket(store, write_tickets):
    rows = [
        {"id": "A-1", "summary": "NullPointerException in BlockReader", "resolution": "Guarded the cache."},
        {"id": "A-2", "summary": "Null pointer when a block is read", "resolution": ""},
        {"id": "A-3", "summary": "Upgrade guava", "resolution": "Done."},
    ]
    store.load(write_tickets(rows))
    (answer,) = store.answers("similar", rows[1])
    assert [prediction.value for prediction in answer.predictions] == ["A-1"]
    assert "Guarded the cache." in answer.predictions[0].evidence.sentence
    store.complete("similar")
    stored = store.query("""SELECT ?id {
        GRAPH <urn:kgstore:graph:predictions> { [] rdf:object ?other } ?other dcterms:identifier ?id }""")
    assert stored["id"].tolist() == ["A-1"]


def test_similar_prefers_exact_copy_then_proximity_in_time(store, write_tickets):
    texts = {0: "Disk full on alpha", 60: "Disk full on gamma"}
    store.load(
        write_tickets([{"id": f"T-{2 * index}", "summary": texts.get(index, f"other{index}")} for index in range(62)])
    )
    store.train("similar")
    assert predict_values(store, "similar", {"summary": "Disk full"})[0] == "T-120"
    assert predict_values(store, "similar", {"id": "T-3", "summary": "Disk full"})[0] == "T-0"
    assert predict_values(store, "similar", {"summary": "Disk full on alpha"})[0] == "T-0"


def test_similar_is_evaluated_on_marked_duplicates(store, write_tickets):
    rows = [
        {
            "id": index,
            "summary": f"fault{index % 40} part{index % 40}",
            "duplicate of": index - 40 if index >= 40 else "",
        }
        for index in range(50)
    ]
    store.load(write_tickets(rows))
    (record,) = store.evaluate("similar")
    assert (record["questions"], record["mrr"]) == (10, 1)


def test_html_markup_is_removed():
    mail = "<html><head><style>p {color: red}</style></head><body><p>VPN &amp; mail</p><!-- x --><b>do</b>wn</body>"
    assert clean_text(mail).split() == ["VPN", "&", "mail", "down"]
    assert clean_text("if a<b and List<String>") == "if a<b and List<String>"


def test_too_many_templates_are_rejected():
    names = [f"t{number}" for number in range(8000)]
    history = History([Ticket(name, template=name) for name in names], [True] * 8000, list(map(Template, names)))
    with pytest.raises(InputError, match="--template-column"):
        LearnedTemplates.fit(history, TEMPLATE.resolve_settings())
