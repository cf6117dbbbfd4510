"""The entry point for other WSGI servers: `kgstore.server.wsgi:application`, configured by environment variables."""

import atexit
import os

from kgstore.api import KGStore
from kgstore.errors import InputError
from kgstore.server.app import create_app
from kgstore.server.service import Service
from kgstore.server.settings import ServerSettings
from kgstore.store.tokens import TokenFile


def _create_service() -> Service:
    settings = ServerSettings.from_environment(os.environ)
    if not (store_path := os.environ.get("KGSTORE_STORE")):
        raise InputError("Set KGSTORE_STORE to the store's directory.")
    store = KGStore(store_path)
    has_token = settings.token is not None or TokenFile(store.directory).exists()
    if not has_token and (settings.write or settings.reads_need_token):
        raise InputError(
            "Set KGSTORE_TOKEN or run 'kgstore token add', since each process of a WSGI server would generate a "
            "different token."
        )
    service = Service(store, settings)
    atexit.register(service.close)
    return service


application = create_app(_create_service())
