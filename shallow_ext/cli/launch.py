"""Sets up what every command needs."""

import importlib
from argparse import Namespace
from collections.abc import Callable

import torch

from shallow_ext.cli.console import Console
from shallow_ext.cli.outputs import check_outputs


def _usable_device(name: str) -> str:
    if name == "auto":
        return "cuda" if torch.cuda.is_available() else "cpu"
    try:
        torch.ones(1, device=name).item()
    except (RuntimeError, AssertionError, ImportError) as error:
        reason = str(error).splitlines()[0][:200]
        raise ValueError(f"--device {name} cannot be used ({reason}); try --device cpu") from None
    return name


def prepare(options: Namespace) -> Callable[[], None]:
    """Checks the options and imports the command. Returns what runs it."""
    options.device = _usable_device(options.device)
    check_outputs(options)
    name = "classic" if options.command == "rbf" and options.table is None else options.command
    command = importlib.import_module(f"shallow_ext.cli.{name}")

    def job() -> None:
        torch.manual_seed(options.seed)
        out = Console(options.json)
        command.run(options, out)
        out.finish()

    return job
