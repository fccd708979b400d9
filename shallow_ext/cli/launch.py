"""Runs a command, and turns its warnings and errors into single lines."""

import io
import os
import sys
import warnings
from argparse import Namespace
from collections.abc import Sequence

import torch

from shallow_ext._core.library import cuda_kernels_fit
from shallow_ext.cli import classic, demo, info, predict, rbf, rbm, recommend, update
from shallow_ext.cli.arguments import parse
from shallow_ext.cli.console import Console
from shallow_ext.cli.outputs import check_outputs

_COMMANDS = {
    "rbm": rbm,
    "recommend": recommend,
    "update": update,
    "rbf": rbf,
    "predict": predict,
    "demo": demo,
    "info": info,
}
_EXPECTED = (ValueError, OSError, ImportError, ArithmeticError, RuntimeError, MemoryError)


def _usable_device(name: str) -> str:
    if name == "auto":
        # The CPU's kernels beat the reference on a GPU. Under torchrun, each process takes a GPU.
        gpus = range(int(os.environ.get("LOCAL_WORLD_SIZE", 1)))
        return "cuda" if torch.cuda.is_available() and all(map(cuda_kernels_fit, gpus)) else "cpu"
    try:
        torch.ones(1, dtype=torch.float64, device=name).item()  # the fits and scores need it
    except (RuntimeError, AssertionError, ImportError, TypeError) as error:
        reason = str(error).splitlines()[0][:200]
        raise ValueError(f"--device {name} cannot be used ({reason}); try --device cpu") from None
    return name


def _run(options: Namespace) -> None:
    options.device = _usable_device(options.device)
    check_outputs(options)
    is_example = options.command == "rbf" and options.table is None
    torch.manual_seed(options.seed)
    out = Console(options.json)
    (classic if is_example else _COMMANDS[options.command]).run(options, out)
    out.finish()
    sys.stdout.flush()


def _cause(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    return "out of memory" if isinstance(error, MemoryError) else str(error)


def main(arguments: Sequence[str] | None = None) -> int:
    """Returns the exit status."""
    options = parse(arguments)
    if isinstance(sys.stdout, io.TextIOWrapper):  # a title may not fit the terminal's encoding
        sys.stdout.reconfigure(errors="backslashreplace")
    shown = set()

    def show_once(message: object, *_: object, **__: object) -> None:  # a model may be fitted twice
        if str(message) not in shown:
            shown.add(str(message))
            print(f"shallow-ext: {message}", file=sys.stderr)

    with warnings.catch_warnings():
        warnings.showwarning = show_once
        try:
            _run(options)
        except BrokenPipeError:  # as under `| head`; Python would complain again when it exits
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            return 1
        except KeyboardInterrupt:
            print("shallow-ext: interrupted", file=sys.stderr)
            return 130
        except _EXPECTED as error:
            print(f"shallow-ext: error: {_cause(error)}", file=sys.stderr)
            return 1
    return 0
