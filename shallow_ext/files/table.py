"""Reading a table of numeric features, with or without a target column."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from shallow_ext.files.atomic import PathLike
from shallow_ext.files.columns import NumberColumn, TextColumn
from shallow_ext.files.delimited import DelimitedFile, Row, is_number, simplified
from shallow_ext.files.header import Top, given_names
from shallow_ext.files.parsing import read_columns


def _column_names(file: DelimitedFile, header: Row | None) -> list[str]:
    """Without a header they are "1", "2" and so on. A column with an empty name gets none."""
    if header is None:
        used = max(
            max((i + 1 for i, cell in enumerate(row.cells) if cell), default=0) for row in file.head
        )
        return [str(number + 1) if number < used else "" for number in range(file.width)]
    named = pd.Index([name for name in header.cells if name])
    if named.has_duplicates:
        raise file.error(header.line, f"two columns are named {named[named.duplicated()][0]!r}")
    return header.cells


def read_table(
    path: PathLike,
    target: str | int | None = None,
    *,
    features: Sequence[str] | None = None,
    ignore: Sequence[str | int] = (),
    header: bool | None = None,
) -> pd.DataFrame:
    """A DataFrame of float64 features and, last, the `target` column: numbers, or else text.

    Columns are given by name, or by number from 1. `features` picks columns, in that order; by
    default all are taken but those in `ignore` and those with an empty name, such as an index.
    `header` says whether the first row holds names; None looks at the file.
    """
    file = DelimitedFile(path, columns=1)
    top = Top(file, [[name] for name in given_names([target, *(features or ())])], ids=False)
    names_row = None
    if header is None or header:
        names_row = top.named_header() or (top.first_full_row() if header else top.unnamed_header())
    names = _column_names(file, names_row)
    targets = [] if target is None else [file.column(target, names_row, "target")]
    skipped = {*targets, *(file.column(name, names_row, "ignored") for name in ignore)}
    places = [place for place, name in enumerate(names) if name and place not in skipped]
    if features is not None:
        if names_row is not None or (len(places) != len(features) and set(features) <= set(names)):
            places = [file.column(name, names_row, "feature") for name in features]
        elif len(places) != len(features):
            raise ValueError(
                f"{path} has {len(places)} columns and no header, but the {len(features)} "
                f"features {', '.join(features[:30])} are needed"
            )
        renamed = dict(zip(places, features, strict=True))
        names = [renamed.get(place, name) for place, name in enumerate(names)]
    if not places:
        raise ValueError(f"{path} has no feature columns")
    first = names_row or top.first_data_row()
    found = read_columns(file, first, names_row is not None, text=targets, numeric=places)
    if found[0].lines.empty:
        raise ValueError(f"{path} has no rows of data")
    columns = dict(zip([*targets, *places], found, strict=True))
    for place in places:
        _refuse_text(columns[place], names[place])
    table = {
        names[place]: columns[place].numbers(f"in column {names[place]!r}, the value")
        for place in places
    }
    for place in targets:
        table[names[place] or str(place + 1)] = _target(columns[place])
    return pd.DataFrame(table)


def _refuse_text(column: TextColumn | NumberColumn, name: str) -> None:
    """A column of words, unlike one with a slip in it, was not meant as a feature."""
    if isinstance(column, NumberColumn):
        return
    rows = np.flatnonzero((column.spellings != "").to_numpy().take(column.codes))[:100]
    if len(rows) > 1 and not re.search(r"\d", "".join(column.cells(rows))):
        advice = "features must be numbers; skip it with ignore= (--ignore)"
        raise column.file.error(column.lines[rows[0]], f"column {name!r} holds text, but {advice}")


def _target(column: TextColumn) -> np.ndarray:
    labels = column.labels("the target")
    if labels.dtype.kind == "i":
        return labels
    spellings = pd.Series(pd.unique(labels))
    numbers = spellings[spellings.map(is_number)]
    texts = spellings[~spellings.map(is_number)]
    measured = numbers.str.contains(r"[.,eE+−]").any()
    gaps = texts.map(simplified).isin(["", "na", "nan", "null"]).any()
    # Among measurements, any text is a fault. Codes such as 007, or 1, 2 and "other", are labels.
    if 2 * len(numbers) > len(spellings) and (
        measured or gaps or (len(texts) and len(numbers) > 30)
    ):
        return column.numbers("the target")
    return labels
