"""What the recordings without a label, and the rare connectors, say about the share that fits no connector."""

import random

import pytest

from kgstore.completion.cases.connector.ranker import Ranker
from kgstore.completion.cases.connector.recordings import Recordings, find_blank_recordings
from kgstore.readers.event_logs.event_log import Case, Event

WORDS = {"Mail": "inbox compose send attach", "Sheet": "cell formula column pivot", None: "paint brush zoom layer"}


def build_recording(rng, vocabularies, label):
    words = " ".join(map(WORDS.get, vocabularies)).split()
    return Case("", [Event("login"), *(Event(word, connector=label) for word in rng.choices(words, k=8))])


@pytest.mark.parametrize("is_unlike_labelled", [False, True])
def test_blank_recordings_lower_confidence_only_if_unlike_labelled_ones(is_unlike_labelled):
    rng, log = random.Random(0), []
    for name in ["Mail", "Sheet"] * 25:
        log += [
            build_recording(rng, [name, None] if is_unlike_labelled else [name], None),
            build_recording(rng, [name], name),
        ]
    ranker = Ranker(Ranker.fit(Recordings(log[1::2], [], "urn:x:", find_blank_recordings(log)), {"seed": 0}))
    confidences = [ranker.rank(case, 1)[0].confidence for case in log[::2]]
    mean_confidence = sum(confidences) / len(confidences)
    assert mean_confidence < 0.5 if is_unlike_labelled else mean_confidence > 0.9


def test_newer_recordings_and_fully_labelled_logs_have_no_blank_recordings():
    unlabelled, labelled = Case("new", [Event("a")]), Case("old", [Event("a", connector="Mail")])
    partial = Case("old", [Event("b"), *labelled.events])
    assert find_blank_recordings([unlabelled, partial]) == [unlabelled]
    assert find_blank_recordings([partial, unlabelled]) == find_blank_recordings([unlabelled, labelled]) == []
