"""Named access tokens of a store's server.

They are in one file beside the generations. So a rollback or a restore cannot revive a revoked token, a backup contains
none, and a revocation does not wait for the write lock.

A token's *session key* is its SHA-256 hash, which a browser keeps as a cookie. The file has the hash of that key,
so it reveals neither. A fast hash is sufficient, because a token has 256 random bits.
"""

import fcntl
import hashlib
import json
import os
import re
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from enum import StrEnum
from pathlib import Path
from typing import NamedTuple

from kgstore.errors import InputError, StoreError
from kgstore.store.directory import StoreDirectory
from kgstore.store.disk import report_disk_full, write_atomically
from kgstore.store.layout import TOKENS_FILE

_NAME_PATTERN = re.compile(r"\S(?:.{0,62}\S)?")


class Role(StrEnum):
    """What a token may do. Each role includes the preceding ones."""

    READ = "read"
    REVIEW = "review"
    WRITE = "write"

    def includes(self, other: Role) -> bool:
        """Return whether this role may do everything that `other` may."""
        roles = list(Role)
        return roles.index(self) >= roles.index(other)


class TokenRecord(NamedTuple):
    """What is known about a token, other than its secret."""

    name: str | None  # None for the server's own token
    role: Role
    created: str = ""  # ISO 8601


def derive_session_key(token: str) -> str:
    """Return the session key of `token`."""
    return _compute_hash(token)


class TokenFile:
    """The named tokens of the store in `directory`. Each lookup follows the file, at the cost of one `stat` call."""

    def __init__(self, directory: StoreDirectory) -> None:
        self._path = directory.path / TOKENS_FILE
        self._cache: tuple[tuple[int, int, int], dict[str, TokenRecord]] | None = None  # replaced atomically

    def exists(self) -> bool:
        """Return whether a token was ever added. Revoking the last token leaves the file, so that reads stay closed."""
        return self._read_records() is not None

    def list_tokens(self) -> list[TokenRecord]:
        """Return the valid tokens, the oldest first."""
        return list((self._read_records() or {}).values())

    def find_token(self, session_key: str) -> TokenRecord | None:
        """Return the valid token that has `session_key`, or None."""
        return (self._read_records() or {}).get(_compute_hash(session_key))

    def add_token(self, name: str, role: Role) -> str:
        """Create a token with `name` and `role`, and return its secret, which cannot be recovered later."""
        if not (_NAME_PATTERN.fullmatch(name) and name.isprintable()):
            raise InputError(f"NAME must be 1 to 64 printable characters, without outer spaces, got {name!r}.")
        token = f"kg_{secrets.token_urlsafe(32)}"
        with self._edit_records() as records:
            if any(record.name == name for record in records.values()):
                raise InputError(f"The token {name!r} exists already. To replace it, run 'kgstore token revoke' first.")
            created = datetime.now(UTC).isoformat(timespec="seconds")
            records[_compute_hash(derive_session_key(token))] = TokenRecord(name, role, created)
        return token

    def revoke_token(self, name: str) -> None:
        """Delete the token `name`. Raise `InputError` if there is none."""
        with self._edit_records() as records:
            hashes_by_name = {record.name: key_hash for key_hash, record in records.items()}
            if name not in hashes_by_name:
                raise InputError(f"There is no token {name!r}. 'kgstore token list' lists the tokens.")
            del records[hashes_by_name[name]]

    def _read_records(self) -> dict[str, TokenRecord] | None:
        """Return the records by the hash of their session key, or None if the file does not exist."""
        try:
            status = os.stat(self._path)  # noqa: PTH116 - faster than Path.stat
        except FileNotFoundError:
            return None
        signature, cache = (status.st_ino, status.st_mtime_ns, status.st_size), self._cache
        if cache is None or cache[0] != signature:
            cache = self._cache = (signature, _parse_records(self._path))
        return cache[1]

    @contextmanager
    def _edit_records(self) -> Iterator[dict[str, TokenRecord]]:
        """Yield the records under a lock on the store's directory, and save them if the block succeeds."""
        descriptor = os.open(self._path.parent, os.O_RDONLY)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            records = _parse_records(self._path) if self._path.exists() else {}
            yield records
            entries = [
                {"name": record.name, "role": record.role, "created": record.created, "hash": key_hash}
                for key_hash, record in records.items()
            ]
            with report_disk_full(self._path):
                write_atomically(self._path, json.dumps(entries, indent=2) + "\n")
        finally:
            os.close(descriptor)


def _parse_records(path: Path) -> dict[str, TokenRecord]:
    try:
        return {
            entry["hash"]: TokenRecord(entry["name"], Role(entry["role"]), entry["created"])
            for entry in json.loads(path.read_bytes())
        }
    except OSError, ValueError, KeyError, TypeError:
        raise StoreError(
            f"The store's {TOKENS_FILE} is damaged or not readable. Check its permissions, or delete it and add the "
            "tokens again."
        ) from None


def _compute_hash(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()
