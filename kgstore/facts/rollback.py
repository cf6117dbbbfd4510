"""Rolling the store back. The earlier state is published as a new generation, so a rollback can be undone too."""

from numbers import Integral

from kgstore.errors import InputError, StoreError
from kgstore.facts.change import FactChange
from kgstore.mapping.decisions import StoredDecisions
from kgstore.store import Generation, StoreDirectory, Transaction


def roll_back_store(directory: StoreDirectory, generation_id: int | None) -> int:
    """Return to the generation `generation_id`, or with None undo the last write that is not undone yet.

    Review decisions are not rolled back. Return the id of the generation whose content was restored.
    """
    if generation_id is not None and (isinstance(generation_id, bool) or not isinstance(generation_id, Integral)):
        raise InputError(f"generation must be an integer that 'kgstore history' lists, got {generation_id!r}.")
    with directory.lock_for_writing():  # before the target is selected, since a running write changes it
        if generation_id is None and (generation_id := directory.read_history()[-1].rollback_target) is None:
            raise StoreError("There is no earlier state to return to. 'kgstore history' lists the generations.")
        with (
            directory.open_snapshot(generation_id) as target,
            directory.open_locked_transaction("rollback", f"to generation {generation_id}", target) as transaction,
            directory.open_snapshot() as current,
        ):
            transaction.manifest.rollback_target = target.manifest.rollback_target  # the next one goes further back
            _copy_decisions(current, transaction)
    return generation_id


def _copy_decisions(current: Generation, transaction: Transaction) -> None:
    """Make the decisions of `transaction` equal to those of `current`."""
    current_decisions, old_decisions = (
        {decision.node: decision for decision in StoredDecisions(generation)} for generation in (current, transaction)
    )
    change = FactChange(transaction)
    for node in old_decisions.keys() - current_decisions.keys():
        change.decisions.delete_decision(old_decisions[node])
    for node, decision in current_decisions.items():
        if old_decisions.get(node) != decision:
            change.decisions.put_decision(decision)
    if change.decisions.has_pending_decisions:
        change.apply_changes()
