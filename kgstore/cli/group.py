"""What holds for every command: Ctrl-C prints one line, and a destructive command refuses an empty argument."""

import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import pairwise
from typing import override

import click

# An unset shell variable gives an empty argument, which these must not take for a default such as ".".
_DESTRUCTIVE_COMMANDS = ("backup", "export", "load", "remove", "restore", "rollback", "undo", "update")
_REDELIVERY_DELAY_SECONDS = 0.05


class CommandGroup(click.Group):
    """The group of all commands."""

    @override
    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        name, command, arguments = super().resolve_command(ctx, args)
        if name in _DESTRUCTIVE_COMMANDS:
            store = ctx.params.get("store")
            _reject_empty_arguments([name, *arguments, *(() if store is None else ("--store", store))])
        return name, command, arguments

    @override
    def invoke(self, ctx: click.Context) -> object:
        with _abort_on_interrupt():
            return super().invoke(ctx)


def _reject_empty_arguments(arguments: list[str]) -> None:
    """Raise `click.ClickException` if one of `arguments`, or the value in `--option=VALUE`, is blank."""
    for previous, argument in pairwise(arguments):
        option, equals, value = argument.partition("=")
        if not argument.strip() or (option.startswith("--") and equals and not value.strip()):
            raise click.ClickException(
                f"The argument after '{option.strip() or previous}' is empty, so nothing was changed. "
                "Is a shell variable unset?"
            )


@contextmanager
def _abort_on_interrupt() -> Iterator[None]:
    """Raise `click.Abort` for any exception that follows Ctrl-C within the block.

    Native code, such as numba's compiler, replaces a `KeyboardInterrupt` with an error of its own, or ignores one that
    is raised in a callback. An ignored one is delivered again.
    """
    interrupted = threading.Event()

    def handle_signal(*_: object) -> None:
        interrupted.set()
        raise KeyboardInterrupt

    def handle_unraisable(unraisable: sys.UnraisableHookArgs) -> None:
        if isinstance(unraisable.exc_value, KeyboardInterrupt):
            threading.Timer(_REDELIVERY_DELAY_SECONDS, os.kill, (os.getpid(), signal.SIGINT)).start()
        elif not interrupted.is_set():
            previous_hook(unraisable)

    # A shell makes a background job ignore the signal, and only the main thread can set a handler.
    if (
        signal.getsignal(signal.SIGINT) is not signal.default_int_handler
        or threading.current_thread() is not threading.main_thread()
    ):
        yield
        return
    previous_hook, sys.unraisablehook = sys.unraisablehook, handle_unraisable
    signal.signal(signal.SIGINT, handle_signal)
    try:
        yield
    except Exception, KeyboardInterrupt:
        if interrupted.is_set():
            raise click.Abort from None
        raise
    finally:
        # After an interrupt the process is exiting, and a redelivered signal would print a traceback.
        signal.signal(signal.SIGINT, signal.SIG_DFL if interrupted.is_set() else signal.default_int_handler)
        if not interrupted.is_set():
            sys.unraisablehook = previous_hook
