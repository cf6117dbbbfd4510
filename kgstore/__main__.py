"""Runs the CLI as `python -m kgstore`."""

from kgstore.cli import main

main()
