"""The evidence for a predicted outcome (the next activity, or the end of the case).

It leads with the strongest reason. That is usually a *suffix rule*: "after these last activities, that outcome
follows", in English and as SPARQL. If the boosted trees gave the outcome most of its odds, it is the graph feature or
the context, such as the same resource, whose counts best support that. A probable end of the case comes first.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import sqrt
from operator import truediv
from typing import NamedTuple

import numpy as np
from pyoxigraph import Literal, NamedNode

from kgstore.completion.calibration import Calibration
from kgstore.completion.cases.next_event.history import OutcomeVocabulary, format_step_context
from kgstore.completion.cases.next_event.ngrams import NgramEstimate
from kgstore.completion.cases.next_event.silence import Silence, format_duration
from kgstore.completion.cases.queries import get_event_iris
from kgstore.completion.graph_features import PathEvidence
from kgstore.completion.prediction import Evidence, Rule
from kgstore.mapping.vocabulary import KG, KG_PREFIX, RDFS
from kgstore.readers.event_logs.event_log import Case
from kgstore.text.messages import format_rule_support

_MAX_CITED_RULES = 2
_MIN_CONTEXT_COUNT = 5
_MIN_CONTEXT_Z_SCORE = 2.5
_MIN_REPORTED_SHIFT = 0.05  # in probability
_MIN_REPORTED_END_PROBABILITY = 0.1


@dataclass(frozen=True)
class Forecast:
    """The distribution of the next outcome of one case, with what is needed to explain it."""

    case: Case
    process: int
    ngram_estimate: NgramEstimate
    probabilities: np.ndarray  # by outcome; the last is the end of the case
    calibration: Calibration
    calibration_group: str
    silence: Silence | None
    # Returns the outcome counts of each of the case's contexts, by description. None if no trees were applied.
    get_context_counts: Callable[[], dict[str, np.ndarray]] | None = None
    # Takes the name of an outcome and the result of `format_step_context`.
    find_path_evidence: Callable[[str, str], PathEvidence | None] | None = None

    @property
    def is_last_activity_known(self) -> bool:
        """Whether the training data has an outcome after the case's last activity."""
        return bool(self.ngram_estimate.counts[1].any())

    @property
    def final_probabilities(self) -> np.ndarray:
        """The unnormalised `probabilities` of the activities, updated by the silence of the case."""
        return self.silence.update_activity_probabilities(self.probabilities) if self.silence else self.probabilities

    @property
    def end_probability(self) -> float:
        """The probability that the case has ended, rounded for output."""
        probability = float(self.probabilities[-1])
        return round(self.silence.update_end_probability(probability) if self.silence else probability, 6)


class _Reason(NamedTuple):
    sentence: str
    rules: tuple[Rule, ...] = ()
    groundings: tuple[str, ...] = ()


def explain_outcome(vocabulary: OutcomeVocabulary, forecast: Forecast, outcome: int) -> Evidence:
    """Build the evidence for the code `outcome` in `forecast`."""
    case, (_, counts, weights) = forecast.case, forecast.ngram_estimate
    # The contribution of a suffix is its relative frequency, times its weight, times the weight that longer ones leave.
    remaining_weights = np.append(np.cumprod(1 - weights[::-1])[::-1][1:], 1.0)
    contributions = weights * remaining_weights * counts[:, outcome] / np.maximum(counts.sum(axis=1), 1)
    ranked = [length for length in np.argsort(-contributions, kind="stable").tolist() if contributions[length] > 0]
    lengths = [length for length in ranked if length][:_MAX_CITED_RULES]
    if outcome != vocabulary.end_code:  # the empty suffix cannot tell a case that has ended from one that is running
        lengths = lengths or ranked
    rules = [_build_rule(vocabulary, forecast, length, outcome) for length in lengths]
    event_count = len(case.events)
    reasons = [
        _Reason(
            rules[0][1] if rules else f"No rule concludes “{vocabulary.get_name(outcome)}” here.",
            tuple(rule for rule, _ in rules),
            get_event_iris(case, range(max(event_count - max([1, *lengths]), 0), event_count)),
        )
    ]
    ngram_probability, final_probability = (
        truediv(*_get_fraction(vocabulary, probabilities, outcome))
        for probabilities in (forecast.ngram_estimate.probabilities, forecast.probabilities)
    )
    if abs(shift := final_probability - ngram_probability) >= _MIN_REPORTED_SHIFT:
        correction = _explain_shift(vocabulary, forecast, outcome, ngram_probability, shift)
        is_main_reason = _is_main_reason(ngram_probability, final_probability)
        reasons.insert(0 if is_main_reason and correction else 1, correction or _describe_shift(shift))
    waiting_probability = truediv(*_get_fraction(vocabulary, forecast.final_probabilities, outcome))
    if (
        forecast.silence
        and outcome != vocabulary.end_code
        and abs(waiting_probability - final_probability) >= _MIN_REPORTED_SHIFT
    ):
        sentence = (
            f"The case has waited {format_duration(forecast.silence.seconds)}, and "
            f"“{vocabulary.get_name(outcome)}” tends to come "
            f"{'later' if waiting_probability > final_probability else 'sooner'} than the alternatives."
        )
        reasons.insert(
            0 if _is_main_reason(final_probability, waiting_probability) else len(reasons), _Reason(sentence)
        )
    if forecast.end_probability >= _MIN_REPORTED_END_PROBABILITY:
        reasons.insert(0 if forecast.end_probability >= 0.5 else len(reasons), _Reason(_describe_end(forecast)))
    return Evidence(
        " ".join(reason.sentence for reason in reasons),
        rules=tuple(rule for reason in reasons for rule in reason.rules),
        groundings=tuple(iri for reason in reasons for iri in reason.groundings),
        details=((KG.endChance, Literal(forecast.end_probability)),),
    )


def _is_main_reason(prior: float, posterior: float) -> bool:
    """Return whether a reason that moved a probability from `prior` to `posterior` doubled it, or halved the doubt."""
    return posterior >= min((1 + prior) / 2, 2 * prior)


def _describe_end(forecast: Forecast) -> str:
    probability, silence = forecast.end_probability, forecast.silence
    conclusion = f"The case {'has probably' if probability >= 0.5 else 'may have'} ended ({min(probability, 0.99):.0%})"
    activity = f"“{forecast.case.events[-1].activity}”"
    if silence and silence.survival < 0.5:
        comparison = (
            f"no wait after {activity} was longer than {format_duration(silence.longest_wait)}"
            if silence.seconds > silence.longest_wait
            else f"only {max(silence.survival, 0.01):.0%} of the waits after {activity} were as long"
        )
        doubt = " Nearly all of the newest cases stop early, so the export may lack their later events."
        sentence = f"{conclusion}: it has been silent for {format_duration(silence.seconds)}, and {comparison}."
        return sentence + (doubt if silence.may_be_truncated else "")
    return f"{conclusion}: cases like it stop after {activity}."


def _describe_shift(shift: float) -> _Reason:
    return _Reason(f"The rest of what is known of the case makes it {'more' if shift > 0 else 'less'} likely.")


def _explain_shift(
    vocabulary: OutcomeVocabulary, forecast: Forecast, outcome: int, ngram_probability: float, shift: float
) -> _Reason | None:
    """Return the graph feature or the context that accounts for the trees' `shift` of the probability of `outcome`.

    Its counts must differ from `ngram_probability` beyond chance, and by at least half of `shift`.
    """
    assert forecast.get_context_counts and forecast.find_path_evidence

    def measure_agreement(count: float, total: float) -> float:
        excess = (count - ngram_probability * total) * (1 if shift > 0 else -1)
        z_score = excess / sqrt(max(total * ngram_probability * (1 - ngram_probability), 1e-9))
        is_citable = total >= _MIN_CONTEXT_COUNT and z_score >= _MIN_CONTEXT_Z_SCORE
        return z_score if is_citable and excess / total >= abs(shift) / 2 else 0.0

    activity = vocabulary.get_code(forecast.case.events[-1].activity)
    evidence = forecast.find_path_evidence(
        vocabulary.get_name(outcome), format_step_context(forecast.process, activity)
    )
    fractions = {
        context: _get_fraction(vocabulary, counts, outcome) for context, counts in forecast.get_context_counts().items()
    }
    context = max(fractions, key=lambda context: measure_agreement(*fractions[context]), default="")
    count, total = fractions.get(context, (0, 0))
    if (
        evidence
        and shift > 0
        and measure_agreement(evidence.support, evidence.body_count) >= measure_agreement(count, total)
    ):
        return _build_path_reason(vocabulary, forecast, activity, outcome, evidence)
    if not measure_agreement(count, total):
        return None
    result = "the case ended" if outcome == vocabulary.end_code else f"“{vocabulary.get_name(outcome)}” followed"
    return _Reason(
        f"{'Where' if shift > 0 else 'But where'} “{vocabulary.get_name(activity)}” came {context}, {result} "
        f"{count:,.0f} of {total:,.0f} times."
    )


def _build_path_reason(
    vocabulary: OutcomeVocabulary, forecast: Forecast, activity: int, outcome: int, evidence: PathEvidence
) -> _Reason:
    """Cite `evidence`, which counts the events with the code `activity` that have an outcome."""
    event = (
        f"{_format_activity_pattern(vocabulary, '?event', activity)} ?event kg:inCase ?s .\n"
        f"{_format_process_pattern(vocabulary, forecast.process, '?s')}  OPTIONAL {{ ?event kg:time ?time }}"
    )
    has_next = _format_successor_pattern(vocabulary, "?event", "?next", "?s")
    is_end_activity = forecast.ngram_estimate.counts[1, vocabulary.end_code] > 0
    noun = f"cases at “{vocabulary.get_name(activity)}”"
    if outcome == vocabulary.end_code:
        result, head = "ended there", f"FILTER NOT EXISTS {{ {has_next} }}"
    else:
        result = f"went on to “{vocabulary.get_name(outcome)}”"
        head = f"{has_next} LATERAL {{ {_format_activity_pattern(vocabulary, '?next', outcome)} }}"
    select = "{{ SELECT ?s ?event ?time {{ {} }} }}".format  # without a subquery, the join takes quadratic time
    rule = evidence.build_rule(
        noun=noun,
        outcome=result,
        predicate=KG.nextActivity,
        value=vocabulary.get_term(outcome),
        scope=select(f"{event} FILTER NOT EXISTS {{ {has_next} }}"),
        population=select(event if is_end_activity else f"{event} FILTER EXISTS {{ {has_next} }}"),
        head=head,
        row="?event",
    )
    return _Reason(evidence.format_sentence(noun, result), (rule,), evidence.groundings)


def _get_fraction(vocabulary: OutcomeVocabulary, values: np.ndarray, outcome: int) -> tuple[float, float]:
    """Return `values[outcome]` and its denominator: the sum over activities, or over all outcomes for the end."""
    compared_values = values if outcome == vocabulary.end_code else values[:-1]
    return float(values[outcome]), float(compared_values.sum(dtype=np.float64))


def _build_rule(vocabulary: OutcomeVocabulary, forecast: Forecast, length: int, outcome: int) -> tuple[Rule, str]:
    """Return the rule from the case's suffix with this `length` to `outcome`, and a sentence with its counts.

    A rule for an activity counts only matches with a next event.
    """
    case, counts = forecast.case, forecast.ngram_estimate.counts[length]
    suffix = [vocabulary.get_code(event.activity) for event in case.events[max(len(case.events) - length, 0) :]]
    includes_start = length > len(suffix)
    support, body_count = map(int, _get_fraction(vocabulary, counts, outcome))
    steps = " → ".join(f"“{vocabulary.get_name(code)}”" for code in suffix) or "any step"
    condition = f"a case began with {steps}" if includes_start else f"a case reached {steps}"
    body = _format_suffix_pattern(vocabulary, suffix, includes_start) + _format_process_pattern(
        vocabulary, forecast.process
    )
    has_next = _format_successor_pattern(vocabulary, f"?e{max(len(suffix), 1)}", "?next")
    if outcome == vocabulary.end_code:
        result, head_test = "it ended there", f"  BIND(NOT EXISTS {{ {has_next} }} AS ?holds)\n"
    else:
        condition, result = condition + " and went on", f"“{vocabulary.get_name(outcome)}” came next"
        has_outcome = _format_activity_pattern(vocabulary, "?next", outcome)
        head_test = f"  {has_next}\n  BIND(EXISTS {{ {has_outcome} }} AS ?holds)\n"
    rule = Rule(
        text=f"Where {condition}, {result}.",
        sparql=f"{KG_PREFIX}CONSTRUCT {{ ?case kg:nextActivity {vocabulary.get_term(outcome)} }}\n"
        f"WHERE {{\n{body}  FILTER NOT EXISTS {{ {has_next} }}\n}}",
        support=support,
        body_count=body_count,
        count_sparql=f"{KG_PREFIX}SELECT (SUM(IF(?holds, 1, 0)) AS ?support) (COUNT(*) AS ?bodyCount)\n"
        f"WHERE {{\n{body}{head_test}}}",
    )
    return rule, f"In {format_rule_support(support, body_count)} where {condition}, {result}."


def _format_suffix_pattern(vocabulary: OutcomeVocabulary, suffix: Sequence[int], includes_start: bool) -> str:
    """Return SPARQL that matches consecutive events ?e1, ?e2, ... of ?case with the activities `suffix`."""
    lines = [_format_activity_pattern(vocabulary, "?e1", code) for code in suffix[:1]] + ["?e1 kg:inCase ?case ."]
    for number, code in enumerate(suffix[1:], 2):
        lines += [
            _format_successor_pattern(vocabulary, f"?e{number - 1}", f"?e{number}"),
            _format_activity_pattern(vocabulary, f"?e{number}", code),
        ]
    if includes_start:
        lines.append(f"FILTER NOT EXISTS {{ {_format_successor_pattern(vocabulary, '?e0', '?e1')} }}")
    return "".join(f"  {line}\n" for line in lines)


def _format_process_pattern(vocabulary: OutcomeVocabulary, process: int, case: str = "?case") -> str:
    """Return SPARQL that restricts `case` to the logs of `process`. It is empty if there is no other process."""
    if len(vocabulary.process_logs) == 1:
        return ""
    logs = ", ".join(f"<{iri}>" for iri in vocabulary.process_logs[process])
    return f"  FILTER EXISTS {{ {case} kg:inLog ?log FILTER(?log IN ({logs})) }}\n"


def _format_activity_pattern(vocabulary: OutcomeVocabulary, event: str, activity: int) -> str:
    term = vocabulary.get_term(activity)
    return f"{event} kg:eventType/{'kg:hasLabel' if isinstance(term, NamedNode) else RDFS.label} {term} ."


def _format_successor_pattern(vocabulary: OutcomeVocabulary, first: str, second: str, case: str = "?case") -> str:
    """Return SPARQL that matches if the event variable `second` directly follows `first` in `case`."""
    if not vocabulary.has_shared_events:
        return f"{first} kg:nextEvent {second} ."
    # An event that belongs to several cases has a successor in each, and only the positions tell them apart.
    positions = " ".join(f"{event} kg:inCase {case} ; kg:position {event}At ." for event in (first, second))
    between = f"?other kg:inCase {case} ; kg:position ?at . FILTER({first}At < ?at && ?at < {second}At)"
    return f"{positions} FILTER({first}At < {second}At) FILTER NOT EXISTS {{ {between} }}"
