"""Passwords are redacted, and nothing else is."""

import pytest

from kgstore.readers.event_logs.event_log import Event
from kgstore.readers.passwords import can_contain_password, is_password_column, redact_event_passwords


@pytest.mark.parametrize(
    "header",
    [
        *("password2", "Password (temporary)", "Confirm password", "Custom field (Initial Password)", "tempPwd"),
        *("user_pass", "PW", "Initialpasswort", "Mot de passe provisoire", "Contraseña", "case:PIN", "login›password"),
    ],
)
def test_password_header_is_recognised(header):
    assert is_password_column(header) and can_contain_password(header)


@pytest.mark.parametrize(
    "header",
    ["Password last changed", "password_reset_count", "Has password", "Passport", "Pass", "Pin count", "Resenha"],
)
def test_other_header_is_not_a_password(header):
    assert not is_password_column(header)


@pytest.mark.parametrize("activity", ["Reset password", "Insert pin", "Kennwert messen", "Passwort zurücksetzen"])
def test_business_activity_keeps_its_values(activity):
    attributes = {"order value": 7.25, "text": "done", "value": 3, "description": "User forgot the password"}
    redact_event_passwords([event := Event(activity, attributes=dict(attributes))])
    assert event.attributes == attributes


@pytest.mark.parametrize(
    ("activity", "attributes", "secret_name"),
    [
        ("Enter password", {"order value": 7.25}, "value"),
        ("editField", {"tag_name": "password", "short text": "done"}, "tag_value"),
        ("Change password", {"text": "done"}, "new value"),
    ],
)
def test_only_the_entered_password_is_redacted(activity, attributes, secret_name):
    redact_event_passwords([event := Event(activity, attributes=attributes | {secret_name: "hunter2x"})])
    assert event.attributes == attributes | {secret_name: "***"}
