"""Reading ratings, and the titles of the items."""

import warnings

import numpy as np
import pandas as pd

from shallow_ext.files.atomic import PathLike
from shallow_ext.files.columns import TextColumn
from shallow_ext.files.delimited import DelimitedFile, Row, simplified
from shallow_ext.files.header import Top, given_names
from shallow_ext.files.parsing import read_columns

Column = str | int | None


def _with_ids(nouns: str, others: str) -> list[str]:
    names = nouns.split()
    return [f"{name}id" for name in names] + others.split() + names


# Simplified, and best first: of `movieId` and `title`, the id is the item.
_ITEMS = _with_ids("item movie film book product song track game anime business", "isbn asin iid")
_NAMES = {
    "user": _with_ids("user customer reviewer member viewer person", "uid username"),
    "item": [*_ITEMS, "id", "title"],
    "rating": [
        "rating",
        "ratings",
        "bookrating",
        "movierating",
        "userrating",
        "stars",
        "score",
        "overall",
        "liked",
    ],
    "title": ["title", "movietitle", "booktitle", "name", "moviename", "itemname", "productname"],
}


def _recognised(row: Row, role: str) -> list[int]:
    """The places of the cells that have the best of this role's usual names."""
    cells = [simplified(cell) for cell in row.cells]
    best = next((name for name in _NAMES[role] if name in cells), None)
    return [place for place, cell in enumerate(cells) if cell == best]


def _advice(choices: dict[str, Column]) -> str:
    return "name the columns with " + ", ".join(f"{role}= (--{role}-column)" for role in choices)


def _locate(file: DelimitedFile, header: Row | None, choices: dict[str, Column]) -> list[int]:
    """The place of each role's column."""
    places = []
    for default, (role, choice) in enumerate(choices.items()):
        if choice is not None:
            places.append(file.column(choice, header, role))
        elif header is None:
            places.append(default)
        elif len(found := _recognised(header, role)) == 1:
            places += found
        else:
            problem = f"cannot tell which of {', '.join(header.cells)} is the {role}"
            raise file.error(header.line, f"{problem}; {_advice(choices)}")
    if len(set(places)) < len(places):
        raise ValueError(f"{file.path}: one column has two roles; {_advice(choices)}")
    return places


def _read_roles(file: DelimitedFile, choices: dict[str, Column]) -> list[TextColumn]:
    """The cells of each role's column."""
    wanted = [[*_NAMES[role], *given_names([choice])] for role, choice in choices.items()]
    top = Top(file, wanted, ids=True)
    header = top.named_header()
    # Only a rating has to be a number, so only its file can show a header that has other names.
    # Cut at its spaces, a title looks just like one.
    if header is None and "rating" in choices and file.delimiter != " ":
        header = top.unnamed_header()
        if header and None in choices.values():
            cells = ", ".join(header.cells)
            problem = f"{cells} is neither a rating nor a header with the usual names"
            raise file.error(header.line, f"{problem}; {_advice(choices)}")
    places = _locate(file, header, choices)
    return read_columns(file, header or top.first_data_row(), header is not None, text=places)


def read_ratings(
    path: PathLike, *, user: Column = None, item: Column = None, rating: Column = None
) -> pd.DataFrame:
    """A DataFrame with the columns user, item and rating, on the file's own scale.

    Ids are int64 where that loses nothing, and otherwise strings as written. `user`, `item` and
    `rating` pick columns by name, or by number from 1, where the file leaves that unclear. Of a
    repeated user and item the later rating counts; a warning and `attrs["repeats"]` give the count.
    """
    file = DelimitedFile(path, columns=3)
    users, items, ratings = _read_roles(file, {"user": user, "item": item, "rating": rating})
    if ratings.lines.empty:
        raise ValueError(f"{path} holds no ratings")
    stars = ratings.numbers("the rating")
    columns = {"user": users.labels("the user"), "item": items.labels("the item"), "rating": stars}
    frame = pd.DataFrame(columns, copy=False)
    kinds = len(items.spellings)
    small = len(users.spellings) * kinds < 2**31  # which halves the time of the sort
    pairs = users.codes.astype(np.int32 if small else np.int64) * kinds + items.codes
    # Most files have none, and a sort shows that several times as fast as a hash table.
    if repeats := np.count_nonzero(np.diff(np.sort(pairs)) == 0):
        message = f"{path}: {repeats} rating(s) repeat a user and item; the later ones count"
        warnings.warn(message, stacklevel=2)
        frame = frame[~pd.Index(pairs).duplicated(keep="last")].reset_index(drop=True)
    frame.attrs["repeats"] = int(repeats)
    return frame


def read_pairs(path: PathLike, *, user: Column = None, item: Column = None) -> pd.DataFrame:
    """A DataFrame with the columns user and item, a row for each of the file's."""
    file = DelimitedFile(path, columns=2)
    users, items = _read_roles(file, {"user": user, "item": item})
    return pd.DataFrame({"user": users.labels("the user"), "item": items.labels("the item")})


def read_titles(path: PathLike, *, item: Column = None, title: Column = None) -> pd.Series:
    """The titles as a Series, indexed by item id."""
    file = DelimitedFile(path, columns=2)
    items, titles = _read_roles(file, {"item": item, "title": title})
    index = pd.Index(items.labels("the item"), name="item")
    return pd.Series(titles.cells(), index, name="title")[~index.duplicated(keep="last")]
