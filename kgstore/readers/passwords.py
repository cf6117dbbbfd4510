"""Redact passwords in input data, before any other code sees them. This needs no option and cannot be disabled.

Passwords occur in columns with a name such as `password`, and in desktop recordings: event logs in which each event
is a user-interface action, described by text such as `Edit 'Password' in Pane 'Sign in'; Text:'secret'`.
"""

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import Protocol

from kgstore.readers.attributes import NESTING_SEPARATOR, Attributes, to_value_list
from kgstore.text.labels import compute_label_key, tokenize_label

REDACTED = "***"
# Attribute names, as label keys, under which recorders store what the user entered.
INPUT_ATTRIBUTE = re.compile(r"(value|input|content|keys|keystrokes?|typed|text)$|^key$")
# Those of them that cannot be business data, as "order value" and "short text" are.
_ENTERED_TEXT_ATTRIBUTE = re.compile(
    r"(event|ui|user|typed|entered|input|field|form|element|target|tag|control|cell|clipboard|pasted|copied|selected"
    r"|current|inner|raw|text|key|keyboard|sent|send|pressed)*(value|input|content|keys?|keystrokes?|typed|text)"
)
_CHANGED_VALUE_ATTRIBUTE = re.compile(r"(old|new|previous)(value|text|content)")
# Attribute names under which recorders describe the input field.
_FIELD_ATTRIBUTE = re.compile(r"field|element|target|control|selector|xpath|label|tag(name|type|title)|inputtype")
# The typed text extends to the end of the cell. `P` marks a field that the operating system protects.
_TYPED_TEXT = re.compile(
    r"\b(?P<prefix>(?:Text|TextToSend|Value|Keys) ?[:=] ?)(?P<protected>P(?=['\"]))?(.+)", re.DOTALL | re.IGNORECASE
)
_PASSWORD_STEMS = (
    *("passw", "passc", "passphr", "pwd", "kennwort", "wachtw", "mot de passe", "contraseñ", "contrasen"),
    *("senha", "hasło", "пароль", "lösenord", "パスワード", "密码"),
)
_PASSWORD_WORD = re.compile("|".join(_PASSWORD_STEMS) + r"|\bpin\b", re.IGNORECASE)
# An activity or description that is a user-interface action on a field, unlike a step such as "Reset password".
_FIELD_ACTION = re.compile(
    r"\b(enter|typ(e|ing)|input|fill|populate|paste|click|focus|send ?keys|eingeben|eingabe|saisi)(s|d|e|r|ed|ing)?\b"
    r"|\b(field|text ?box)\b|feld\b|\bedit\b|^\W*(password|pin)\W*$",
    re.IGNORECASE,
)
# These three match a header's words in lower case, separated by spaces.
_PASSWORD_HEADER = re.compile(
    r"pass ?(words?|wort|wd|phrase|code)|kennwort|wachtwoord|mot de passe|contrase[ñn]a|hasło|пароль|lösenord"
    r"|パスワード|密码|\b(senha|mdp|pw|pswd?|passw)\b|pwd\b|\b(user|login|admin|db) pass\b|^pin$"
    r"|\b(card|sim|user|login|new|old|initial|temp|temporary|security|voicemail) pin\b"
)
# What precedes or follows the word for "password" in a header whose values are about a password, but are not one.
_METADATA_PREFIX = re.compile(r"\b(has|is|needs|requires?|must|forgot|since|without|failed|last changed?)\b")
_METADATA_SUFFIX = re.compile(
    r"s? ?(reset|change|expir|last|set\b|updated?|date|time|age\b|polic|length|strength|status|count|attempt|require"
    r"|protected|enabled|never|not\b|type|manager|issue|problem|less|geändert|änderung|ablauf|richtlinie)"
)
_WORD_BOUNDARY = re.compile(r"(?<=[a-z])(?=[A-Z])|\d+")
# Whatever the patterns above match contains one of these markers or short words.
_QUICK_MARKERS = (*_PASSWORD_STEMS, "pw", "psw", "mdp", ":p'", ":p&", ':p"')
_SHORT_WORDS = (re.compile(r"pin(?![a-z])"), re.compile(r"pass(?![a-z])"))  # separate, since a fixed prefix is fast
_WINDOW_SUFFIX = re.compile(r" in (Window|Pane) '.*", re.DOTALL)


class RecordedEvent(Protocol):
    """The fields of an event that can contain typed text."""

    activity: str
    attributes: Attributes


def can_contain_password(text: str) -> bool:
    """Search a large `text` quickly for signs of a password. False guarantees that it needs no redaction."""
    lower_text = text.lower()
    return any(marker in lower_text for marker in _QUICK_MARKERS) or any(
        word.search(lower_text) for word in _SHORT_WORDS
    )


@lru_cache(maxsize=1 << 12)
def is_password_column(name: str) -> bool:
    """Return whether the column or attribute `name`, or an attribute that it is nested in, denotes a password.

    >>> [is_password_column(name) for name in ("Password (temporary)", "newPwd2", "Password last changed")]
    [True, True, False]
    """
    for segment in name.split(NESTING_SEPARATOR):
        words = " ".join(tokenize_label(_WORD_BOUNDARY.sub(" ", segment.removeprefix("case:"))))
        match = _PASSWORD_HEADER.search(words)
        if match and not (
            _METADATA_PREFIX.search(words, 0, match.start()) or _METADATA_SUFFIX.match(words, match.end())
        ):
            return True
    return False


def redact_password_attributes(attributes: Attributes) -> None:
    """Replace the value of each attribute whose name denotes a password, in place."""
    attributes.update({name: REDACTED for name in attributes if is_password_column(name)})


def redact_event_passwords(events: Iterable[RecordedEvent]) -> None:
    """Redact password attributes and text typed into password fields, in place.

    `events` must be in order, because keystrokes that name no field go to the field of the preceding event.
    """
    is_in_password_field = False
    for event in events:
        redact_password_attributes(attributes := event.attributes)
        texts = [(name, str(value)) for name in attributes for value in to_value_list(attributes[name])]
        is_typing = any(_TYPED_TEXT.match(text) for _, text in texts) or event.activity.lower().endswith("send keys")
        is_in_password_field = (is_in_password_field and is_typing) or any(
            map(_is_password_field, _list_field_descriptions(event.activity, texts))
        )
        if is_in_password_field:
            event.activity = redact_typed_text(event.activity)
        elif not _PASSWORD_WORD.search(event.activity):
            continue
        for name, text in texts:
            key = compute_label_key(name.rpartition(NESTING_SEPARATOR)[2].rpartition(":")[2])
            if is_in_password_field and _TYPED_TEXT.search(text):
                attributes[name] = redact_typed_text(text)
            elif (is_in_password_field and _ENTERED_TEXT_ATTRIBUTE.fullmatch(key)) or (
                _CHANGED_VALUE_ATTRIBUTE.fullmatch(key)  # an audit log's, as in the event "Change password"
            ):
                attributes[name] = REDACTED


def _list_field_descriptions(activity: str, texts: list[tuple[str, str]]) -> list[str]:
    """Return what can describe an input field, among an event's `activity` and its (attribute name, value) `texts`."""
    return [
        text
        for key, text in (("description", activity), *((compute_label_key(name), text) for name, text in texts))
        if _FIELD_ATTRIBUTE.search(key)
        or _TYPED_TEXT.search(text)
        or (key == "description" and _FIELD_ACTION.search(text))
    ]


def redact_typed_text(description: str) -> str:
    """Replace the typed text in a recorder's `description` of an event.

    >>> redact_typed_text("Edit 'Search'; Text:'invoices'")
    "Edit 'Search'; Text:'***'"
    """
    return _TYPED_TEXT.sub(rf"\g<prefix>\g<protected>'{REDACTED}'", description)


def _is_password_field(description: str) -> bool:
    """Return whether `description` refers to a password field. The window title and the typed text are ignored."""
    typed_text = _TYPED_TEXT.search(description)
    field_name = _WINDOW_SUFFIX.sub("", description[: typed_text.start()] if typed_text else description)
    return bool(typed_text and typed_text["protected"]) or _PASSWORD_WORD.search(field_name) is not None
