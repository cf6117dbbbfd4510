"""Expected failures, which a user can act on. The CLI and the server report each as one message, with no traceback."""


class KgstoreError(Exception):
    """Base class of all expected failures."""


class StoreError(KgstoreError):
    """The directory is not a usable store, or the store does not contain what was requested."""


class DiskFullError(StoreError):
    """A write ran out of disk space. The store is unchanged."""


class NotTrainedError(KgstoreError):
    """A task has no fitted model, or no facts to fit one on."""


class InputError(KgstoreError):
    """A file, record or argument is invalid.

    `cause` describes the problem. `line` (from 1) and `file` locate it, and are None where they do not apply.
    """

    def __init__(self, cause: str, line: int | None = None, file: str | None = None) -> None:
        super().__init__(cause, line, file)
        self.cause = cause
        self.line = line
        self.file = file

    def with_file(self, file: str) -> InputError:
        """Return a copy that names `file`. A parser knows only the line, so the code that opened the file adds this."""
        return InputError(self.cause, self.line, file)

    def __str__(self) -> str:
        location = ", ".join(part for part in (self.file, self.line and f"line {self.line}") if part)
        return f"{location}: {self.cause}" if location else self.cause


class ConflictError(InputError):
    """A review was made from an outdated view: another write has decided or removed what it refers to."""


class ClusterError(KgstoreError):
    """The Dask cluster is unreachable, misconfigured or has lost its workers."""


class RefusedError(KgstoreError):
    """The request is well formed, but the operation is not allowed."""


class NotFoundError(KgstoreError):
    """The requested graph or resource does not exist."""


class NotAcceptableError(KgstoreError):
    """The result cannot be serialised in any of the requested formats."""


class PreconditionError(KgstoreError):
    """The condition of a request (If-Match, If-None-Match) does not hold. The store is unchanged."""


class RemoteError(KgstoreError):
    """A request to another server failed: a SERVICE clause, a LOAD operation or `export --to`."""


class BusyError(KgstoreError):
    """No worker process was available for the job."""


class TimeLimitError(KgstoreError):
    """The job was killed because it exceeded its timeout."""


class MemoryLimitError(KgstoreError):
    """The job was killed because it exceeded its memory limit."""


class AbandonedError(KgstoreError):
    """The job was cancelled because its client disconnected."""


class WorkerError(KgstoreError):
    """The worker process crashed, or the job raised an unexpected exception."""
