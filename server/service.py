"""The state that all requests share: the settings, the access tokens, the job dispatcher and the result cache."""

import secrets
from collections.abc import Callable
from importlib.metadata import version
from wsgiref.types import WSGIEnvironment

from flask import current_app, request

from kgstore.api import KGStore
from kgstore.jobs.dispatcher import Job, JobDispatcher
from kgstore.jobs.service_description import Capabilities
from kgstore.predictions.outdated_models import retrain_outdated_models
from kgstore.server.cache import ResultCache
from kgstore.server.settings import ServerSettings
from kgstore.store.tokens import TokenFile
from kgstore.workers.pool import Limits


class Service:
    """The shared state of a server for `store`. It generates a token if neither `settings` nor `store` has one."""

    def __init__(self, store: KGStore, settings: ServerSettings) -> None:
        retrain_outdated_models(store.directory)
        self.settings = settings
        self.named_tokens = TokenFile(store.directory)
        self.token = settings.token or (None if self.named_tokens.list_tokens() else secrets.token_urlsafe(24))
        self.dispatcher = JobDispatcher(
            store.path, settings.workers, settings.queue, Limits(settings.timeout, settings.memory)
        )
        self.cache = ResultCache(settings.cache)
        self.version = version("kgstore")
        self.capabilities = Capabilities(settings.write, not settings.strict_dataset, bool(settings.allow_service))
        self.close_callbacks: list[Callable[[], None]] = [self.dispatcher.close]

    @property
    def reads_need_token(self) -> bool:
        """Whether even a local client needs a token to read: because of the settings, or of `kgstore token add`."""
        return self.settings.reads_need_token or (not self.settings.public and self.named_tokens.exists())

    def close(self) -> None:
        """Stop the workers, and run the other `close_callbacks`."""
        for callback in self.close_callbacks:
            callback()


def get_service() -> Service:
    """Return the service of the Flask app that handles the current request."""
    return current_app.extensions["kgstore"]


def get_disconnect_check(environ: WSGIEnvironment) -> Callable[[], bool]:
    """Return a function that tells whether the client of `environ` has disconnected. Only waitress can detect that."""
    return environ.get("waitress.client_disconnected", lambda: False)


def run_job[*Args, Result](
    job: Job[*Args, Result], *arguments: *Args, uses_models: bool = False, is_write: bool = False
) -> Result:
    """Run `job` for the current request; see `JobDispatcher.run_job`. Call `require_write_access` before a write."""
    return get_service().dispatcher.run_job(
        get_disconnect_check(request.environ), job, *arguments, uses_models=uses_models, is_write=is_write
    )
