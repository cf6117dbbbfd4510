"""Finding resources that are probably the same, because they have equal or similar keys.

A *key rule* compares the literals of two predicates, or of one, after a normalisation. Its probability is the share of
its matches that the graph confirms, among those whose subject already has a stated counterpart with such a key.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from itertools import chain, permutations
from typing import NamedTuple

lazy from scipy.cluster.hierarchy import DisjointSet

from kgstore.completion.links.data import KeyData
from kgstore.completion.prediction import Rule
from kgstore.mapping.iris import get_local_name
from kgstore.mapping.vocabulary import OWL

MAX_KEY_LENGTH = 100

_MIN_KEY_LENGTH = 4
_MAX_HOLDERS = 4  # of one key; a more common one, such as "unknown", identifies nothing
_MAX_COMMON_KEYS = 20  # a predicate with more of those is not a key
_TYPO_KEY_LENGTHS = range(7, 25)
_MAX_TYPO_KEYS = 20_000
_PRIOR_PROBABILITY = 0.45  # with the weight of one match; unconfirmed matches stay below the default threshold
_MIN_PROBABILITY = 0.2

_SEPARATORS = re.compile(r"[\W_]")
_CODE = re.compile(r"[a-z0-9]*[0-9][a-z0-9]*")
_SAME_AS = str(OWL.sameAs)


def _normalize_key(text: str) -> str:
    return _SEPARATORS.sub("", text.lower())


def _find_equal_keys(text: str) -> list[str]:
    return [key] if len(key := _normalize_key(text)) >= _MIN_KEY_LENGTH else []


def _find_codes(text: str) -> list[str]:
    return [code for code in _CODE.findall(text.lower())[:1] if len(code) > _MIN_KEY_LENGTH]


def _find_deletions(text: str) -> list[str]:
    """Return the normalised `text`, and its variants with one character deleted. Keys one typo apart share one."""
    key = _normalize_key(text)
    is_suitable = len(key) in _TYPO_KEY_LENGTHS and _CODE.search(key)
    return list({key[:index] + key[index + 1 :] for index in range(len(key) + 1)}) if is_suitable else []


_NORMALIZED = r'REPLACE(LCASE(STR(?TEXT)), "[^\\p{L}\\p{N}]", "")'


class _Comparison(NamedTuple):
    """Two texts match if they share a key. All but the first comparison exclude texts that the first one matches."""

    phrase: str
    find_keys: Callable[[str], list[str]]
    sparql: str  # binds ?key to each result of `find_keys` for ?TEXT


_COMPARISONS = (
    _Comparison(
        "equals, apart from case and punctuation,",
        _find_equal_keys,
        f"BIND({_NORMALIZED} AS ?key) FILTER(STRLEN(?key) >= {_MIN_KEY_LENGTH})",
    ),
    _Comparison(
        "contains the same code as",
        _find_codes,
        f'BIND(REPLACE(LCASE(STR(?TEXT)), "^.*?({_CODE.pattern}).*$", "$1", "s") AS ?key) '
        f'FILTER(STRLEN(?key) > {_MIN_KEY_LENGTH} && REGEX(?key, "[0-9]"))',
    ),
    _Comparison(
        "differs by one character from",
        _find_deletions,
        f"BIND({_NORMALIZED} AS ?TEXTKey) VALUES ?TEXTIndex {{ {' '.join(map(str, range(_TYPO_KEY_LENGTHS.stop)))} }} "
        "BIND(CONCAT(SUBSTR(?TEXTKey, 1, ?TEXTIndex), SUBSTR(?TEXTKey, ?TEXTIndex + 2)) AS ?key) "
        f"FILTER(STRLEN(?TEXTKey) >= {_TYPO_KEY_LENGTHS.start} && STRLEN(?TEXTKey) < {_TYPO_KEY_LENGTHS.stop} "
        '&& REGEX(?TEXTKey, "[0-9]"))',
    ),
)


class _KeyRule(NamedTuple):
    comparison: _Comparison
    predicates: tuple[str, str]  # of the subject and of the object
    common_keys: list[str]
    matches: dict[tuple[str, str], tuple[str, str]]  # the texts of each subject and object


class KeyMatch(NamedTuple):
    """A proposed owl:sameAs, as entity names, with the texts and the rule that support it."""

    subject: str
    value: str
    texts: tuple[str, str]
    predicates: tuple[str, str]
    rule: Rule

    @property
    def probability(self) -> float:
        """The posterior mean of the rule's precision."""
        return _compute_probability(self.rule.support, self.rule.body_count)


def find_key_matches(data: KeyData, format_predicate: Callable[[str], str]) -> list[KeyMatch]:
    """Return the best match for each ordered pair of resources that `data` does not yet state to be the same."""
    components = DisjointSet(chain.from_iterable(data.same_pairs))
    counterparts = defaultdict(set)
    for subject, value in data.same_pairs:
        components.merge(subject, value)
        counterparts[subject].add(value)
    holders = {predicate: {subject for subject, _ in pairs} for predicate, pairs in data.texts.items()}
    different_pairs = {*data.different_pairs, *(pair[::-1] for pair in data.different_pairs)}
    matches = []
    for key_rule in _iter_key_rules(data):
        left, right = key_rule.predicates
        same = {
            (x, y) for x, y in key_rule.matches if x in components and y in components and components.connected(x, y)
        }
        decided = {pair for pair in key_rule.matches if counterparts.get(pair[0], set()) & holders[right]}
        support, body_count = len(decided & same), len(decided)
        # Without confirmed matches, only equal values of one identifier count: other columns may be foreign keys.
        is_identifier = key_rule.comparison is _COMPARISONS[0] and get_local_name(left) == get_local_name(right)
        if _compute_probability(support, body_count) < _MIN_PROBABILITY or not (support or is_identifier):
            continue
        rule = _format_rule(key_rule, data.condition, format_predicate, support, body_count)
        for pair, texts in key_rule.matches.items():
            is_credible = support or (left not in data.weak_predicates and _find_codes(_normalize_key(texts[0])))
            if is_credible and not (pair in same or pair in decided or pair in different_pairs):
                matches.append(KeyMatch(*pair, texts, key_rule.predicates, rule))
    matches.sort(key=lambda match: (match.probability, match.texts[0] == match.texts[1], match[:4]))
    return list({match[:2]: match for match in matches}.values())


def _compute_probability(support: int, body_count: int) -> float:
    return (support + _PRIOR_PROBABILITY) / (body_count + 1)


def _iter_key_rules(data: KeyData) -> Iterator[_KeyRule]:
    """Yield each comparison of two predicates that matches some pair of resources."""
    for comparison in _COMPARISONS if data.same_pairs else _COMPARISONS[:1]:
        holders_by_key, common_keys = defaultdict(list), {}
        for predicate, pairs in data.texts.items():
            if comparison is _COMPARISONS[-1] and len(pairs) > _MAX_TYPO_KEYS:
                continue
            keyed = [(key, subject, text) for subject, text in pairs for key in comparison.find_keys(text)]
            common = {key for key, count in Counter(key for key, _, _ in keyed).items() if count > _MAX_HOLDERS}
            if len(common) <= _MAX_COMMON_KEYS:
                common_keys[predicate] = common
                for key, subject, text in keyed:
                    if key not in common:
                        holders_by_key[key].append((predicate, subject, text))
        matches: dict[tuple[str, str], dict[tuple[str, str], tuple[str, str]]] = defaultdict(dict)
        for holders in holders_by_key.values():
            for (left, subject, left_text), (right, value, right_text) in permutations(holders, 2):
                is_new = comparison is _COMPARISONS[0] or _normalize_key(left_text) != _normalize_key(right_text)
                if subject != value and is_new:
                    matches[left, right][subject, value] = left_text, right_text
        for (left, right), rule_matches in sorted(matches.items()):
            yield _KeyRule(comparison, (left, right), sorted(common_keys[left] | common_keys[right]), rule_matches)


def _format_rule(
    key_rule: _KeyRule, condition: str, format_predicate: Callable[[str], str], support: int, body_count: int
) -> Rule:
    """Write `key_rule` as text and as queries. `condition` is `KeyData.condition`."""
    comparison, (left, right), common_keys, _ = key_rule
    lines = [
        f"{{ ?{resource} <{predicate}> ?{text} . {comparison.sparql.replace('TEXT', text)} "
        f"FILTER(isLiteral(?{text}) && STRLEN(STR(?{text})) <= {MAX_KEY_LENGTH} "
        f"&& {condition.replace('?s', f'?{resource}')}) }}"
        for resource, predicate, text in (("x", left, "a"), ("y", right, "b"))
    ]
    filters = ["!sameTerm(?x, ?y)", *(f'?key != "{key}"' for key in common_keys)]
    if comparison is not _COMPARISONS[0]:
        filters.append(" != ".join(_NORMALIZED.replace("TEXT", text) for text in "ab"))
    body = "".join(f"  {line}\n" for line in (*lines, f"FILTER({' && '.join(filters)})"))
    return Rule(
        f"X sameAs Y if the {format_predicate(left)} of X {comparison.phrase} the {format_predicate(right)} of Y",
        f"CONSTRUCT {{ ?x {_SAME_AS} ?y }} WHERE {{\n{body}}}",
        support,
        body_count,
        f"SELECT (SUM(IF(EXISTS {{ ?x ({_SAME_AS}|^{_SAME_AS})+ ?y }}, 1, 0)) AS ?support) (COUNT(*) AS ?bodyCount) "
        f"WHERE {{\n{{ SELECT DISTINCT ?x ?y WHERE {{\n{body}}} }}\n"
        f"FILTER EXISTS {{ ?x {_SAME_AS}/<{right}> ?other }} }}",
    )
