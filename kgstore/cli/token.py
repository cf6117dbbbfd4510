"""The command `token`, which manages the named access tokens of the store's server."""

import click

from kgstore.api import KGStore
from kgstore.cli.options import add_format_option, add_store_option
from kgstore.cli.output import format_records, print_json, print_message, print_result
from kgstore.store.tokens import Role, TokenFile


@click.group("token")
def manage_tokens() -> None:
    """Manage the server's named tokens.

    A change takes effect in a running server at once. After the first 'add', reading needs a token too, unless the
    server is started with --public.
    """


@manage_tokens.command("add")
@click.argument("name")
@click.option(
    "--role",
    type=click.Choice([role.value for role in Role]),
    required=True,
    help="read: queries, pages and predictions. review: also decisions. write: also updates.",
)
@add_store_option
def add_token(store: KGStore, name: str, role: str) -> None:
    """Create a token, and print it."""
    print_result(TokenFile(store.directory).add_token(name, Role(role)))
    print_message(f"Added the token {name!r} with the role {role}. Copy it now: the store keeps only its hash.")


@manage_tokens.command("list")
@add_format_option()
@add_store_option
def list_tokens(store: KGStore, format_: str) -> None:
    """List the tokens' names and roles."""
    records = [record._asdict() for record in TokenFile(store.directory).list_tokens()]
    if format_ == "json":
        print_json(records)
    elif records:
        print_result(format_records(records))
    else:
        print_message("There are no tokens. 'kgstore token add NAME --role ROLE' creates one.")


@manage_tokens.command("revoke")
@click.argument("name")
@add_store_option
def revoke_token(store: KGStore, name: str) -> None:
    """Revoke a token, and its browser sessions."""
    TokenFile(store.directory).revoke_token(name)
    print_message(f"Revoked the token {name!r}.")
