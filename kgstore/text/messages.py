"""Formatting of the phrases that recur in error messages and in the explanations of predictions."""

from collections.abc import Sequence


def format_flag(option: str) -> str:
    """Return the command-line flag for the Python keyword `option`.

    >>> format_flag("time_budget"), format_flag("class_")
    ('--time-budget', '--class')
    """
    return "--" + option.rstrip("_").replace("_", "-")


def format_list(items: Sequence[str]) -> str:
    """Join `items` as in "a, b and c"."""
    return f"{', '.join(items[:-1])} and {items[-1]}" if len(items) > 1 else "".join(items)


def format_truncated_list(items: Sequence[str], max_items: int) -> str:
    """Join the first `max_items` of `items`, and count the rest.

    >>> format_truncated_list("abcde", 2)
    'a, b and 3 more'
    """
    return ", ".join(items[:max_items]) + (f" and {len(items) - max_items:,} more" if len(items) > max_items else "")


def format_count(count: int, noun: str) -> str:
    """Format `count` with the singular or the regular plural of `noun`.

    >>> format_count(1, "model"), format_count(1200, "model")
    ('1 model', '1,200 models')
    """
    return f"{count:,} {noun}{'s' * (count != 1)}"


def quote_name(name: str) -> str:
    """Enclose `name` in typographic quotation marks."""
    return f"“{name}”"


def format_rule_support(support: int, body_count: int) -> str:
    """Describe a rule whose conditions match `body_count` times, and whose conclusion holds in `support` of those."""
    return "the one place" if body_count == 1 else f"{support:,} of {body_count:,} places"
