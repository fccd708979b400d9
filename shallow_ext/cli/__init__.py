"""`shallow-ext`. Each command is a module with a `run(options, out)`."""

from shallow_ext.cli.launch import main

__all__ = ["main"]
