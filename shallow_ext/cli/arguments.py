"""The arguments of `shallow-ext`."""

import argparse
from collections.abc import Callable, Sequence
from typing import Any


def _ranged(kind: type, least: float, below: float, accepted: str) -> Callable[[str], Any]:
    def parse(text: str) -> Any:
        try:
            if least <= kind(text) < below:
                return kind(text)
        except ValueError:
            pass
        raise argparse.ArgumentTypeError(f"{text!r} is not {accepted}")

    return parse


_count = _ranged(int, 1, 10**6 + 1, "a whole number from 1 to 1,000,000")
_seed = _ranged(int, 0, 2**32, "a whole number from 0 to 2^32 - 1")
_share = _ranged(float, 0, 1, "a share from 0 to below 1")


def _rating(text: str) -> tuple[str, float]:
    item, _, value = text.rpartition("=")
    try:
        if item:
            return item, float(value)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{text!r} is not of the form ITEM=RATING")


def _unrated(text: str) -> str | list[float]:
    try:
        marks = [] if text in ("auto", "none") else [float(mark) for mark in text.split(",")]
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not auto, none or numbers") from None
    return text if text == "auto" else marks


def _add_header(command: argparse.ArgumentParser) -> None:
    hint = "whether the first row holds names (default: by its look)"
    command.add_argument("--header", action=argparse.BooleanOptionalAction, help=hint)


def _add_columns(command: argparse.ArgumentParser, *roles: str) -> None:
    for role in roles:
        hint = f"the {role} column's name, or its number from 1, if the file leaves it unclear"
        command.add_argument(f"--{role}-column", metavar="COLUMN", help=hint)


def _add_table_options(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("--ignore", action="append", default=[], metavar="COLUMN", help="skip a column; may repeat")
    add(
        "--missing",
        action="append",
        default=[],
        metavar="MARK",
        help="another mark for a gap; may repeat",
    )
    _add_header(command)


def _add_ratings_layout(command: argparse.ArgumentParser) -> None:
    hint = "whether the file is users x items"
    command.add_argument("--matrix", action=argparse.BooleanOptionalAction, help=hint)
    _add_header(command)
    _add_columns(command, "user", "item", "rating")


def _add_rbm(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("train", metavar="TRAIN", help="a file of user, item and perhaps rating or count")
    tests = command.add_mutually_exclusive_group()
    tests.add_argument("--test", help="a file of ratings to score the model on")
    tests.add_argument("--test-share", type=_share, metavar="SHARE", help="or hold out, say, 0.2")
    add("--recipe", choices=["default", "textbook"], default="default")
    add("--threshold", type=float, help="the least rating that is liked (default: by the scale)")
    add(
        "--implicit",
        action=argparse.BooleanOptionalAction,
        help="whether rows are likes or counts, and not ratings (default: by the columns)",
    )
    add(
        "--unrated",
        type=_unrated,
        default="auto",
        metavar="MARKS",
        help='the ratings that mean "seen, not rated", as in 0,99; or none (default: auto)',
    )
    add("--hidden", type=_count, help="hidden units (default: 100, or 128 for implicit feedback)")
    add("--epochs", type=_count, help="default: by the number of ratings")
    add("--save", metavar="MODEL", help="write the model, for recommend and predict")
    add("--plot", metavar="FILE", help="draw the learning curves")
    _add_ratings_layout(command)


def _add_update(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("model", metavar="MODEL", help="from rbm --save")
    add("table", metavar="FILE", help="more ratings, of known or new users")
    add("--save", metavar="NEW", required=True, help="write the updated model there")
    _add_ratings_layout(command)


def _add_recommend(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("model", metavar="MODEL", help="from rbm --save")
    add("--user", action="append", help="a user's id; may repeat")
    add(
        "--rate",
        type=_rating,
        action="append",
        default=[],
        metavar="ITEM=RATING",
        help="a new rating; may repeat",
    )
    add("--all", action="store_true", help="recommend to every user")
    add("--similar-to", metavar="ITEM", help="list the items that are most like this one")
    add("--among", action="append", metavar="ITEM", help="recommend only these; may repeat")
    add("--exclude", action="append", metavar="ITEM", help="never recommend these; may repeat")
    add("-n", "--n", type=_count, default=10, help="items per user (default: 10)")
    add("--titles", metavar="FILE", help="a file of item and title")
    add("--csv", metavar="FILE", help="write the result there")
    _add_header(command)
    _add_columns(command, "item", "title")


def _add_rbf(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add(
        "table",
        nargs="?",
        metavar="TABLE",
        help="a table of features (default: the classic example)",
    )
    add("--target", metavar="COLUMN", help="the column to predict: its name, or its number from 1")
    add("--task", choices=["classify", "regress"], help="default: by the target's values")
    add("--centers", type=_count, help="default: up to 800 for a table, 3 for the example")
    add("--kernel", default="gaussian", help="the radial function (default: gaussian)")
    add("--epochs", type=_count, help="of gradient descent (default: by the table)")
    add(
        "--test-share",
        type=_share,
        default=0.2,
        metavar="SHARE",
        help="rows held out (default: 0.2)",
    )
    add("--save", metavar="MODEL", help="write the model, for predict")
    add("--plot", metavar="FILE", help="draw the fit, or the example's centres as they move")
    add(
        "--text",
        action="append",
        default=[],
        metavar="COLUMN",
        help="take a column's numbers as categories; may repeat",
    )
    add("--keep-counters", action="store_true", help="learn from a column that numbers the rows")
    add("--keep-outliers", action="store_true", help="learn from a lone target such as 999")
    _add_table_options(command)


def _add_predict(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("model", metavar="MODEL", help="from rbf --save or rbm --save")
    add("table", metavar="FILE", help="rows of features, or pairs of user and item")
    add("--csv", metavar="FILE", help="write the result there")
    _add_table_options(command)
    _add_columns(command, "user", "item")


_COMMANDS = {
    "rbm": ("train an RBM recommender on a ratings file", _add_rbm),
    "recommend": ("list the best items for a user, from a saved recommender", _add_recommend),
    "update": ("add ratings and users to a saved recommender, with no refit", _add_update),
    "rbf": ("train an RBF network on a table, or on the classic example", _add_rbf),
    "predict": ("apply a saved model to the rows of a file", _add_predict),
    "demo": ("train both models on generated data, and time the kernels", None),
    "info": ("show what was built and which kernels are in use", None),
}


def parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    # Accepted before the command and after it.
    shared = argparse.ArgumentParser(add_help=False, argument_default=argparse.SUPPRESS)
    shared.add_argument("--device", help="cpu, cuda, cuda:1, ... (default: a GPU that has kernels)")
    shared.add_argument("--seed", type=_seed, help="for everything random (default: 0)")
    shared.add_argument("--json", action="store_true", help="print the results as one JSON object")
    description = "Fast RBF networks and restricted Boltzmann machines."
    parser = argparse.ArgumentParser("shallow-ext", description=description, parents=[shared])
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, (summary, add_arguments) in _COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary, parents=[shared])
        if add_arguments:
            add_arguments(command)
    return parser.parse_args(arguments, argparse.Namespace(device="auto", seed=0, json=False))
