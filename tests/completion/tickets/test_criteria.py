"""The three criteria and the decision tables of Revina and Rizun (2019)."""

from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kgstore.completion.fields.text import clean_text, stem_word
from kgstore.completion.tickets.criteria import CRITERIA_COMBINATIONS, Assessor, fit_zipf_coefficient
from kgstore.completion.tickets.rulebook import CRITERION_MEASURES, build_criterion_table, load_default_rulebook
from kgstore.mapping.ontology import load_ontology_triples
from kgstore.mapping.vocabulary import KG

ASSESSOR = Assessor(load_default_rulebook())

# Table 3, written out: for each readability and anticipated effort, what routine, semi-cognitive and cognitive give.
TABLE_3 = {
    ("telegraphic", "low"): "low medium high",
    ("telegraphic", "medium"): "low medium high",
    ("telegraphic", "high"): "low medium high",
    ("effortless", "low"): "low low medium",
    ("effortless", "medium"): "low medium medium",
    ("effortless", "high"): "low medium medium",
    ("involving effort", "low"): "low medium medium",
    ("involving effort", "medium"): "low high high",
    ("involving effort", "high"): "medium high high",
}


def compute_measures(text):
    names = [name for group in CRITERION_MEASURES.values() for name in group]
    return dict(zip(names, ASSESSOR.assess_text(text).measures, strict=True))


def test_paper_example_is_reproduced():
    text = "Installation of Release 001.296.01 for the application SAP XYZ."
    assessment = ASSESSOR.assess_text(text)
    assert (*assessment.criteria, assessment.perceived_complexity) == ("telegraphic", "medium", "routine", "low")
    assert [compute_measures(text)[name] for name in ("L", "n", "unique_n", "b")] == [9, 4, 4, 0]
    assert [(match["word"], match["category"]) for match in assessment.locate_matches()] == [
        ("Installation", "neutral"),
        ("Installation", "routine"),
        ("Release", "routine"),
        ("application", "routine"),
    ]
    assert [row.number for row in assessment.rows] == [1, 4, 2, 4]


@pytest.mark.parametrize(
    ("frequencies", "b"), [([2] + [1] * 10, 1.022), ([5, 4, 3, 2] + [1] * 31, 4.66), ([1] * 9, 0), ([7, 2], 0)]
)
def test_zipf_coefficient_matches_paper(frequencies, b):
    assert fit_zipf_coefficient(frequencies) == pytest.approx(b, abs=0.001)


def test_zipf_coefficient_counts_stems_without_stop_words():
    text = "The printer and the printers: toner, tray, cable, paper, drum, fuser, roller, lid, panel, duplexer"
    assert compute_measures(text)["b"] == pytest.approx(1.022, abs=0.001)


@pytest.mark.parametrize("criteria", CRITERIA_COMBINATIONS, ids="/".join)
def test_complexity_table_matches_paper(criteria):
    expected = TABLE_3[criteria[:2]].split()[("routine", "semi-cognitive", "cognitive").index(criteria.cognition)]
    assert ASSESSOR.complexity_rows[criteria].outcome == expected


@pytest.mark.parametrize(
    ("table", "values", "row"),
    [
        ("effort", (0, 0, 0), 1),
        ("effort", (0.5, 0.45, 0.05), 2),
        ("effort", (0.7, 0.3, 0), 3),
        ("effort", (0.6, 0.4, 0), 4),
        ("effort", (0.5, 0.4, 0.1), 5),
        ("cognition", (0.2, 0.4, 0.4), 1),
        ("cognition", (0, 0, 0), 2),
        ("cognition", (0.7, 0.1, 0.2), 2),
        ("cognition", (0, 0.5, 0.5), 3),
    ],
)
def test_criterion_table_selects_expected_row(table, values, row):
    assert (
        build_criterion_table(load_default_rulebook(), table)
        .find_row(dict(zip(CRITERION_MEASURES[table], values, strict=True)))
        .number
        == row
    )


@pytest.mark.parametrize(
    ("text", "readability"),
    [
        ("Reset the password for the mailbox", "effortless"),
        ("Password reset for the mailbox", "telegraphic"),
        ("Update of the mailbox", "telegraphic"),
        ("Please update the printer driver", "effortless"),
        ("Move the printer next to the other printer in the hall", "involving effort"),
        (" ".join(f"host{number}" for number in range(24)), "telegraphic"),
        (" ".join(f"host{number}" for number in range(25)), "involving effort"),
    ],
)
def test_readability_of_short_texts(text, readability):
    assert ASSESSOR.assess_text(text).criteria.readability == readability


@pytest.mark.parametrize(
    ("text", "totals"),
    [
        ("please install, error", (1.5, 1, 2)),
        ("PLEASE install, error!", (2, 1, 2.5)),
        ("please INSTALL", (1.5, 0, 1.1)),
        ("please re-install", (1.5, 1, 0)),
        ("not urgent", (3, 0, 0)),
        ("it doesn’t work", (0, 0, 2)),
    ],
)
def test_sentiment_counts_valences_emphasis_and_phrases(text, totals):
    measures = compute_measures(text)
    assert [measures[name] for name in ("pos", "neut", "neg")] == pytest.approx(
        [total / sum(totals) for total in totals]
    )


@pytest.mark.parametrize("lexicon", ["sentiment", "taxonomy"])
def test_lexicon_is_large_and_has_no_duplicate_stems(lexicon):
    words = [
        triple.object.value for triple in load_ontology_triples(f"triage-{lexicon}") if triple.predicate == KG.word
    ]
    stems = Counter(tuple(map(stem_word, word.split())) for word in words)
    assert len(words) > 300
    assert [key for key, count in stems.items() if count > 1] == []


@settings(max_examples=100, derandomize=True, deadline=None)
@given(
    st.lists(st.sampled_from(["urgent", "Root cause", "<br>", "can’t", "1.2", "İß", "!", "\n"]) | st.text(max_size=5))
)
def test_arbitrary_text_is_assessed_with_whole_word_matches(fragments):
    assessment = ASSESSOR.assess_text(clean_text(" ".join(["error", *fragments])))
    assert assessment.criteria in CRITERIA_COMBINATIONS
    lexicons = load_default_rulebook()["lexicons"]
    assert assessment.matches
    for match in assessment.locate_matches():
        first_stem = stem_word(match["word"].replace("’", "'").split()[0].rstrip("!"))
        assert any(stem_word(entry.split()[0]) == first_stem for entry in lexicons[match["lexicon"]])
