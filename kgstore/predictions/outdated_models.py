"""Retraining the models that a migration could not convert, and of which it left only the card."""

import logging
import os
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from kgstore.errors import KgstoreError
from kgstore.predictions.model_store import ModelCard, find_card, list_trained_tasks
from kgstore.store import StoreDirectory
from kgstore.store.manifest_cache import ManifestCache
lazy from kgstore.predictions.training import train_tasks

logger = logging.getLogger(__name__)


def retrain_outdated_models(directory: StoreDirectory) -> None:
    """Train each outdated model that is served again, with its recorded method and settings. Stored predictions stay.

    If the store is not writable, each process that predicts trains a temporary model instead.
    """
    for card in _read_outdated_cards(directory.path, ManifestCache(directory).get_manifest().token):
        if os.access(directory.path, os.W_OK):
            logger.info("The model of %s is from an earlier version of kgstore, and is trained again.", card.task)
            with suppress(KgstoreError):  # such as a lack of training data; a prediction then reports the cause
                train_tasks(directory, [card.task], card.explicit_method, card.settings)


@lru_cache(maxsize=16)
def _read_outdated_cards(store_path: Path, _generation_token: str) -> list[ModelCard]:
    """Read the cards once for each generation, since every prediction asks and opening a snapshot is slow."""
    with StoreDirectory(store_path).open_snapshot() as snapshot:
        cards = [find_card(snapshot, task) for task in list_trained_tasks(snapshot)]
    return [card for card in cards if card and card.is_outdated]
