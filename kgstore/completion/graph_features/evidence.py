"""The evidence that one path gives for a prediction: a sentence, and a rule that can be run and recounted."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from pyoxigraph import NamedNode

from kgstore.completion.graph_features.paths import Path, Step, ValueKind
from kgstore.completion.prediction import Rule
from kgstore.mapping.vocabulary import KG, KG_PREFIX, XSD
from kgstore.store.generation import Term

_PREFIXES = f"{KG_PREFIX}PREFIX xsd: <{XSD.iri}>\n"


@dataclass(frozen=True)
class PathCondition:
    """That `path` reaches the N-Triples term `category`, or has a number in (`lower`, `upper`]."""

    path: Path
    hubs: Sequence[Sequence[str]]  # for each step, the terms that it is not taken from
    subject_date_predicate: str | None  # gives the time of a question, unless the task binds ?time
    category: str = ""
    category_name: str = ""
    lower: float = -math.inf
    upper: float = math.inf

    def format_value(self) -> str:
        """Return the category's name, or the interval in words."""
        if self.path.kind is ValueKind.CATEGORY:
            return self.category_name
        if self.path.kind is ValueKind.COUNT:
            first = max(math.floor(max(self.lower, -1)) + 1, 0)
            if self.upper == math.inf:
                return f"at least {first:,}"
            if first == (last := int(self.upper)):
                return f"{first:,}" if first else "no"
            return f"{first:,} to {last:,}" if first else f"at most {last:,}"
        lower, upper = f"over {format_number(self.lower)}", f"at most {format_number(self.upper)}"
        return " and ".join([lower] * (self.lower > -math.inf) + [upper] * (self.upper < math.inf))

    def format_pattern(self, rows: str, row: str) -> str:
        """Return a SPARQL pattern for the matches of `rows` that meet the condition. It binds ?s and `row`."""
        steps, kind = self.path.steps, self.path.kind
        variables = " ".join(dict.fromkeys(["?s", row]))
        nodes = ["?s", *(f"?node{number}" for number in range(1, len(steps) + 1))]
        if any(step.date_predicate for step in steps) and "?time" not in rows and self.subject_date_predicate:
            # Without the subquery, Oxigraph joins an OPTIONAL with what follows it in quadratic time.
            rows = (
                f"{{ SELECT {variables} ?time {{ {rows} OPTIONAL {{ ?s <{self.subject_date_predicate}> ?time }} }} }}"
            )
        if kind is ValueKind.CATEGORY:
            nodes[-1] = self.category
        links = list(map(_format_link, steps, nodes[:-1], nodes[1:], strict=True))
        hub_filters = [
            f"FILTER ({node} NOT IN ({', '.join(hubs)}))" if hubs else ""
            for node, hubs in zip(nodes, self.hubs, strict=False)
        ]
        patterns = [f"{hub_filter} {link}".strip() for hub_filter, link in zip(hub_filters, links, strict=True)]
        if kind is ValueKind.CATEGORY:
            return "\n  ".join([rows, *patterns])
        if kind is ValueKind.COUNT:
            patterns[-1] = f"{hub_filters[-1] if steps[-1].date_predicate else ''} OPTIONAL {{ {links[-1]} }}".strip()
        else:
            patterns.append(f"FILTER (isNumeric({nodes[-1]}))")
        bounds = [f"?value > {self.lower!r}"] * (self.lower > -math.inf)
        bounds += [f"?value <= {self.upper!r}"] * (self.upper < math.inf)
        body = "\n      ".join([rows, *patterns])
        return (
            f"{{ SELECT {variables} ({'COUNT' if kind is ValueKind.COUNT else 'AVG'}({nodes[-1]}) AS ?value) {{\n"
            f"    SELECT DISTINCT {variables} {nodes[-1]} {{\n      {body}\n    }}\n"
            f"  }} GROUP BY {variables} }}\n  FILTER ({' && '.join(bounds) or 'true'})"
        )


@dataclass(frozen=True)
class PathEvidence:
    """Of the `body_count` training rows that meet `condition`, `support` have the predicted label."""

    condition: PathCondition
    support: int
    body_count: int
    link: str | None = None  # the IRI that the question's first step reached
    link_name: str | None = None

    @property
    def groundings(self) -> tuple[str, ...]:
        """The IRI of the linked resource, if there is a single one."""
        return (self.link,) if self.link else ()

    def format_sentence(self, noun: str, outcome: str) -> str:
        """Describe the evidence. `noun` names the rows, as "tickets", and `outcome` the label, as "went to Network"."""
        clause = self.condition.path.format_clause(self.condition.format_value(), self.link_name)
        return f"{clause[0].upper()}{clause[1:]}; {self.support:,} of {self.body_count:,} such {noun} {outcome}."

    def build_rule(
        self,
        *,
        noun: str,
        outcome: str,
        predicate: NamedNode,
        value: Term,
        scope: str,
        population: str,
        head: str,
        row: str = "?s",
    ) -> Rule:
        """Build the rule that concludes `?s predicate value`. `noun` and `outcome` are those of `format_sentence`.

        The other strings are SPARQL patterns. `scope` matches the subjects ?s that the rule applies to, `population`
        the training rows `row`, and `head` those with the label. The first two may bind ?time, the question's time.
        """
        condition = self.condition
        clause = condition.path.format_clause(condition.format_value())
        variables = " ".join(dict.fromkeys(["?s", row]))
        return Rule(
            f"Where {clause}, {self.support:,} of {self.body_count:,} {noun} {outcome}.",
            f"{_PREFIXES}CONSTRUCT {{ ?s {predicate} {value} }} WHERE {{\n  {condition.format_pattern(scope, row)}\n}}",
            self.support,
            self.body_count,
            f"{_PREFIXES}SELECT (SUM(IF(EXISTS {{ {head} }}, 1, 0)) AS ?support) (COUNT(*) AS ?bodyCount) {{\n"
            f"  SELECT DISTINCT {variables} {{\n  {condition.format_pattern(population, row)}\n  }}\n}}",
        )


def format_number(number: float) -> str:
    """Format `number` for a sentence."""
    return f"{number:,.10g}"


def _format_link(step: Step, start: str, end: str) -> str:
    """Return the triple pattern of `step`, with the filters that exclude the subject and anything dated later."""
    subject, value = (end, start) if step.is_inverse else (start, end)
    pattern = f"{subject} <{step.predicate}> {value} ."
    if not end.startswith('"'):
        pattern += f" FILTER (!sameTerm({end}, ?s))"
    if step.date_predicate:
        date_path = "^kg:inCase/kg:time" if step.date_predicate == KG.inCase.value else f"<{step.date_predicate}>"
        date = f"{end} {date_path} ?date"
        is_earlier = f"{_format_utc_time('?date')} <= {_format_utc_time('?time')}"
        pattern += f" FILTER (!BOUND(?time) || NOT EXISTS {{ {date} }} || EXISTS {{ {date} FILTER ({is_earlier}) }})"
    return pattern


def _format_utc_time(variable: str) -> str:
    """Return an expression for the date or time `variable` as an xsd:dateTime, in UTC unless it has a time zone."""
    return f'xsd:dateTime(CONCAT(STR(xsd:dateTime({variable})), IF(TZ({variable}) = "", "Z", "")))'
