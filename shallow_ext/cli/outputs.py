"""The files that commands write."""

import os
from argparse import Namespace

import pandas as pd

from shallow_ext.cli.console import Console
from shallow_ext.files.atomic import check_writable
from shallow_ext.files.export import write_csv

_INPUTS = ("train", "test", "table", "model", "titles")
_OUTPUTS = ("save", "plot", "csv")


def check_outputs(options: Namespace) -> None:
    """Before any work: each output can be written, and would replace no input or other output."""
    taken = [path for name in _INPUTS if (path := getattr(options, name, None))]
    for name in _OUTPUTS:
        if path := getattr(options, name, None):
            check_writable(path)
            if os.path.realpath(path) in map(os.path.realpath, taken):
                raise ValueError(f"--{name} {path} would overwrite a file that this command uses")
            taken.append(path)
    if getattr(options, "plot", None):
        from shallow_ext.cli import plots  # here, so that a missing matplotlib shows at once

        plots.picture_format(options.plot)


def deliver(options: Namespace, out: Console, name: str, frame: pd.DataFrame) -> None:
    """To the CSV file if one was asked for, and otherwise to the console."""
    if options.csv:
        write_csv(frame, options.csv)
        out.say(f"Wrote {len(frame):,} {name} to {options.csv}", csv=options.csv, rows=len(frame))
    else:
        out.table(name, frame)
