"""The server's settings. Each field is also an option of `kgstore serve` and an environment variable."""

import ipaddress
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from functools import cached_property, lru_cache
from typing import Any, Self

import click

from kgstore.errors import InputError
from kgstore.text.messages import format_flag

_DEFAULT_WORKER_COUNT = min(max(4, os.cpu_count() or 1), 16)
_MIN_TOKEN_LENGTH = 8


def _declare_setting(default: object, type_: type, metavar: str | None, help_: str) -> Any:
    """Return a dataclass field whose metadata defines the command-line option."""
    return field(default=default, metadata={"type": type_, "metavar": metavar, "help": help_})


def get_environment_variable_name(setting: str) -> str:
    """Return the name of the environment variable for the field `setting`."""
    return f"KGSTORE_{setting.upper()}"


@lru_cache(64)
def is_loopback(host: str) -> bool:
    """Return whether `host` is "localhost" or an IPv4 or IPv6 loopback address."""
    try:
        return ipaddress.ip_address(host.strip("[]").removeprefix("::ffff:")).is_loopback
    except ValueError:
        return host == "localhost"


@dataclass(frozen=True)
class ServerSettings:
    """Validated server settings. An invalid value raises an `InputError` that names its option."""

    host: str = _declare_setting(
        "127.0.0.1", str, "ADDRESS", "The address to listen on. Unless it is loopback, reads need a token too."
    )
    port: int = _declare_setting(7878, int, "N", "The port; 0 selects a free one.")
    url: str | None = _declare_setting(None, str, "URL", "The public URL of this server behind a reverse proxy.")
    public: bool = _declare_setting(False, bool, None, "Let anyone who can reach the server read without a token.")
    write: bool = _declare_setting(False, bool, None, "Accept writes and reviews that carry a token.")
    token: str | None = _declare_setting(
        None,
        str,
        "TEXT",
        "A token with the role write. Reads then need a token too. [default: generated if needed]",
    )
    cors: tuple[str, ...] = _declare_setting((), str, "ORIGIN", "Let web pages from this origin call the server.")
    allow_service: tuple[str, ...] = _declare_setting((), str, "URL", "Allow SERVICE and LOAD to call this URL.")
    strict_dataset: bool = _declare_setting(False, bool, None, "Leave your named graphs out of the default graph.")
    timeout: float = _declare_setting(30.0, float, "SECONDS", "The time limit of a request.")
    memory: int = _declare_setting(2048, int, "MB", "The memory limit of each worker.")
    max_request: float = _declare_setting(32.0, float, "MB", "The size limit of a request's body.")
    workers: int = _declare_setting(_DEFAULT_WORKER_COUNT, int, "N", "The number of requests that run concurrently.")
    queue: int = _declare_setting(64, int, "N", "The number of requests that may wait for a worker.")
    cache: int = _declare_setting(256, int, "MB", "The size of the result cache; 0 disables it.")
    quiet: bool = _declare_setting(False, bool, None, "Write no access log.")

    def __post_init__(self) -> None:
        for name in ("timeout", "memory", "max_request", "workers"):
            if not 0 < (value := getattr(self, name)) < 1e9:
                raise InputError(f"{format_flag(name)} must be above 0 and below 1e9, got {value}.")
        if self.queue < 0 or self.cache < 0:
            raise InputError(f"--queue and --cache cannot be negative, got {self.queue} and {self.cache}.")
        if not 0 <= self.port <= 65535:
            raise InputError(f"--port must be from 0 to 65535, got {self.port}.")
        if self.token is not None and not re.fullmatch(f"[!-~]{{{_MIN_TOKEN_LENGTH},}}", self.token):
            raise InputError(f"--token must be at least {_MIN_TOKEN_LENGTH} ASCII characters, without spaces.")
        if self.url is not None and not re.fullmatch(r"https?://[\w.:\[\]-]+(/[\w.~/-]*)?", self.url, re.ASCII):
            raise InputError(f"--url must look like https://example.org/kg, not {self.url!r}.")
        for origin in self.cors:
            if not re.fullmatch(r"\*|https?://[\w.:\[\]-]+/?", origin, re.ASCII):
                raise InputError(f"--cors must be * or an origin such as https://example.org, not {origin!r}.")
        for service_url in self.allow_service:
            if not re.fullmatch(r"https?://[^\s<>]+", service_url):
                raise InputError(f"--allow-service must be an http or https URL, not {service_url!r}.")

    @cached_property
    def reads_need_token(self) -> bool:
        """Whether these settings close reads: --token is set, or clients are remote or behind a proxy."""
        return not self.public and (self.token is not None or self.url is not None or not is_loopback(self.host))

    @cached_property
    def cors_origins(self) -> set[str]:
        """The values of --cors, normalised to the form of an Origin header."""
        return {origin.rstrip("/").lower() for origin in self.cors}

    @property
    def max_request_bytes(self) -> int:
        """The size limit of a request's body in bytes."""
        return int(self.max_request * (1 << 20))

    @property
    def request_too_large_message(self) -> str:
        """The error message for a body that exceeds the size limit."""
        return f"The request is larger than {self.max_request:g} MB (--max-request)."

    @classmethod
    def from_environment(cls, environment: Mapping[str, str]) -> Self:
        """Read the KGSTORE_* variables of `environment`. Whitespace separates the values of a repeatable setting."""
        values: dict[str, Any] = {}
        for setting in fields(cls):
            if text := environment.get(name := get_environment_variable_name(setting.name)):
                convert = click.types.convert_type(setting.metadata["type"])
                try:
                    values[setting.name] = tuple(text.split()) if setting.default == () else convert(text)
                except click.BadParameter as error:
                    raise InputError(f"{name}: {error.message}") from None
        return cls(**values)
