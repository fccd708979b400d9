"""Delimited text as people save it: finding its delimiter and its first row, and reading cells."""

import csv
import io
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from bs4.dammit import UnicodeDammit

from shallow_ext.files.atomic import PathLike

MAX_BYTES = 4 * 2**30
MAX_COLUMNS = 100_000
_HEAD_ROWS, _HEAD_CHARACTERS = 200, 2**22
_UNIT_SEPARATOR = "\x1f"  # stands in for "::", since pandas' quick parser takes one character
# Of two that fit equally well the first wins, so the commas in "1;2;3,5" are decimal.
_DELIMITERS = (_UNIT_SEPARATOR, "\t", ";", ",", "|", " ")
_NUMBER = re.compile(r"[-+−]?(\d+([.,]\d*)?|[.,]\d+)([eE][-+]?\d+)?")
_SPACE_IN_THOUSANDS = re.compile(r"(?<=\d)\s(?=\d{3}\b)")


def is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell) is not None


def simplified(name: str) -> str:
    """A column's name without case, spaces or punctuation."""
    return re.sub(r"[\W_]", "", name.casefold())


class Row(NamedTuple):
    line: int  # where it starts, from 1
    next_line: int
    cells: list[str]

    def filled(self) -> int:
        return sum(map(bool, self.cells))


def _read_text(path: PathLike) -> str:
    if (size := Path(path).stat().st_size) <= MAX_BYTES:
        with open(path, "rb") as file:
            pieces = islice(iter(lambda: file.read(2**20), b""), MAX_BYTES // 2**20 + 1)
            data = file.read() if size else b"".join(pieces)
        size = len(data)  # a pipe shows its size only now
    if size > MAX_BYTES:
        raise ValueError(f"{path} is larger than the limit of {MAX_BYTES // 2**30} GiB; split it")
    if not data:  # which the decoder would log as a failure
        return ""
    text = UnicodeDammit(data, user_encodings=["utf-8", "windows-1252", "latin-1"]).unicode_markup
    if text is None or "\0" in text:
        raise ValueError(f"{path} is not a text file; unpack it, or save it as CSV")
    return text


class DelimitedFile:
    """A file with at least `columns` columns. `head` is its first rows that are not blank."""

    def __init__(self, path: PathLike, columns: int) -> None:
        self.path = path
        text = _read_text(path)
        if "\r" in text:
            text = text.replace("\r\n", "\n").replace("\r", "\n")
        start = text[:_HEAD_CHARACTERS].replace("::", _UNIT_SEPARATOR)
        if len(text) > _HEAD_CHARACTERS:
            start = start[: start.rfind("\n") + 1] or start
        heads = {delimiter: self._head(start, delimiter) for delimiter in _DELIMITERS}
        self.delimiter = max(heads, key=lambda delimiter: _fit(heads[delimiter], columns))
        if not _fit(heads[self.delimiter], columns):
            self.delimiter = "," if columns == 1 else max(heads, key=lambda d: _fit(heads[d], 2))
        self.head = heads[self.delimiter]
        if not self.head:
            raise ValueError(f"{path} is empty")
        self.width = _usual_width(self.head)[0]
        if not columns <= self.width <= MAX_COLUMNS:
            raise ValueError(
                f"{path} has {self.width} column(s), but needs from {columns} to {MAX_COLUMNS:,}, "
                "separated by commas, tabs, semicolons, '::', '|' or spaces"
            )
        self._quoting = _quoting(start, self.delimiter)
        self._data = text.encode()
        if self.delimiter == _UNIT_SEPARATOR:
            self._data = self._data.replace(b"::", _UNIT_SEPARATOR.encode())

    def _head(self, text: str, delimiter: str) -> list[Row]:
        lines = (line[0].strip(" \n") + "\n" for line in re.finditer(r".*\n|.+", text))
        quoting = _quoting(text, delimiter)
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, quoting=quoting)  # type: ignore[arg-type]
        rows, line = [], 1
        try:
            for cells in reader:
                row = Row(line, reader.line_num + 1, [cell.strip() for cell in cells])
                line = row.next_line
                # "sep=;" is a hint that Excel reads.
                if row.filled() and not (row.line == 1 and row.cells[0].startswith("sep=")):
                    rows.append(row)
                if len(rows) == _HEAD_ROWS:
                    break
        except csv.Error:  # a cell of over 128 KiB: this is not the delimiter, or a quote is open
            pass
        return rows

    def error(self, line: object, message: str) -> ValueError:
        return ValueError(f"{self.path}, line {line}: {message}")

    def column(self, choice: str | int, header: Row | None, role: str) -> int:
        """The place of a column given by its name in the header, or by its number from 1."""
        names = header.cells if header else []
        for spell in (str, simplified):
            found = [
                i for i, name in enumerate(names) if name and spell(name) == spell(str(choice))
            ]
            if len(found) == 1 and not isinstance(choice, int):
                return found[0]
        if str(choice).isdecimal() and 1 <= int(choice) <= self.width:
            return int(choice) - 1
        known = f"one of {', '.join(names[:30])}, or " if names else ""
        raise ValueError(
            f"{self.path}: the {role} column is given as {choice!r}, but must be {known}a number "
            f"from 1 to {self.width}"
        )

    def read(
        self, first: Row, header: bool, text: Sequence[int], numeric: Sequence[int] = ()
    ) -> pd.DataFrame:
        """These columns, from the row `first` or from below it if that is a header.

        Blank rows are left out, and the index is the line number. Text columns are categories.
        Numeric ones are as pandas finds them; see `numbers`.
        """
        first_line = first.next_line if header else first.line
        width = max(len(first.cells) if header else self.width, *(1 + c for c in (*text, *numeric)))
        # One column more, to catch rows that are too long. "S1" is the cheapest type to skip with,
        # and text is not read as "category", for which pandas would turn 007 into 7.
        types = {c: "object" if c in text else "S1" for c in set(range(width + 1)) - set(numeric)}
        cells = self._parse(first_line, width + 1, types, numeric)
        cells.index = pd.RangeIndex(first_line, first_line + len(cells))
        for column in text:
            cells[column] = _stripped(cells[column])
        filled = [_is_filled(cells[column]) for column in cells]
        if filled[width].any():
            line = first_line + int(filled[width].argmax())
            raise self.error(line, f"there are more cells than the {width} columns")
        keep = np.logical_or.reduce(filled)
        cells = cells[[*text, *numeric]]
        return cells if keep.all() else cells[keep]

    def _parse(
        self,
        first_line: int,
        width: int,
        types: Mapping[int, str],
        numeric: Sequence[int],
    ) -> pd.DataFrame:
        stream = io.BytesIO(self._data)
        for _ in range(first_line - 1):
            stream.readline()
        # A first row of the full width: pandas takes the width of a table from its first row.
        spaces = self.delimiter == " "
        opening = (" " if spaces else self.delimiter).join(["0"] * width).encode() + b"\n"
        try:
            cells = pd.read_csv(  # type: ignore[call-overload]
                io.BytesIO(opening + stream.read()),
                sep=r"\s+" if spaces else self.delimiter,
                header=None,
                dtype=types,
                quoting=self._quoting,
                skipinitialspace=True,
                skip_blank_lines=False,
                keep_default_na=False,
                na_values=dict.fromkeys(numeric, ("",)),
                low_memory=not numeric,
            )
        except pd.errors.ParserError as error:
            if found := re.search(r"in line (\d+), saw (\d+)", str(error)):
                message = f"there are {found[2]} cells, but {width - 1} columns"
                raise self.error(first_line + int(found[1]) - 2, message) from None
            if found := re.search(r"inside string starting at row (\d+)", str(error)):
                raise self.error(
                    first_line + int(found[1]) - 1, "a quote is never closed"
                ) from None
            raise ValueError(f"{self.path}: {error}") from None
        return cells.iloc[1:].copy(deep=False)

    def numbers(self, cells: pd.Series, name: str) -> np.ndarray:
        """A column from `read` as finite float64, with decimal commas understood."""
        if cells.dtype.kind in "iuf":
            values = cells.to_numpy(np.float64)
        else:
            codes, spellings = pd.factorize(cells, use_na_sentinel=False)
            values = self._spelled_numbers(pd.Series(spellings.astype(str)), cells, name)[codes]
        if not (finite := np.isfinite(values)).all():
            line = cells.index[int(finite.argmin())]
            cell = cells.loc[line]
            problem = (
                "is missing"
                if pd.isna(cell) or cell == ""
                else f"{str(cell)[:40]!r} is not a number"
            )
            raise self.error(line, f"{name} {problem}")
        return values

    def _spelled_numbers(self, spellings: pd.Series, cells: pd.Series, name: str) -> np.ndarray:
        """A mark is decimal if the column's other values show that it is."""
        typed = spellings.fillna("").str.strip()
        spellings = typed.str.replace("−", "-").str.replace(_SPACE_IN_THOUSANDS, "", regex=True)
        grouped = {mark: spellings.str.fullmatch(_grouped_by(mark)) for mark in ".,"}
        decimal = [m for m in ".," if (spellings.str.contains(rf"[{m}]\d") & ~grouped[m]).any()]
        if len(decimal) == 1:
            other = "," if decimal == ["."] else "."
            spellings = spellings.mask(grouped[other], spellings.str.replace(other, ""))
        elif (unclear := grouped[","] | (grouped["."] & bool(decimal))).any():
            value = typed[unclear].iloc[0]
            raise self.error(
                (cells.astype(str).str.strip() == value).idxmax(),
                f"{name} {value!r} may have a decimal or a thousands mark; use a decimal point "
                "and no thousands marks",
            )
        return pd.to_numeric(spellings.str.replace(",", "."), errors="coerce").to_numpy(np.float64)

    def labels(self, cells: pd.Series, name: str) -> np.ndarray:
        """A text column from `read`, as written: int64 if that loses nothing, else strings."""
        codes, spellings = pd.factorize(cells)
        names = pd.Series(spellings.astype(str))
        for faulty, problem in [
            (names == "", "is missing"),
            (names.str.contains("\n"), "runs over several lines; is a quote left open?"),
        ]:
            if faulty.any():
                raise self.error(
                    cells.index[int((codes == faulty.argmax()).argmax())], f"{name} {problem}"
                )
        if names.str.fullmatch(r"-?[0-9]+\.0").all():  # whole numbers, saved from a float column
            names = names.str.removesuffix(".0")
        integers = names.str.fullmatch(r"0|-?[1-9][0-9]{0,17}").all()
        return names.to_numpy(object).astype(np.int64 if integers else object)[codes]


def _grouped_by(mark: str) -> str:
    """A pattern for numbers in which this mark could separate thousands."""
    return rf"[-+]?[1-9]\d{{0,2}}([{mark}]\d{{3}})+([{'.' if mark == ',' else ','}]\d+)?"


def _quoting(text: str, delimiter: str) -> int:
    """MovieLens' own formats do not quote, and their titles may start with a quotation mark."""
    bare = delimiter in (_UNIT_SEPARATOR, "|") and not re.search(r'^"', text[:4096], re.MULTILINE)
    return csv.QUOTE_NONE if bare else csv.QUOTE_MINIMAL


def _usual_width(rows: list[Row]) -> tuple[int, int]:
    """The commonest number of cells, and how many rows have it."""
    counts = Counter(len(row.cells) for row in rows)
    return max(counts.items(), key=lambda pair: pair[::-1], default=(0, 0))


def _fit(rows: list[Row], columns: int) -> float:
    """The share of rows that have the usual width, if that is enough."""
    width, count = _usual_width(rows)
    return count / len(rows) if width >= max(columns, 2) else 0


def _stripped(cells: pd.Series) -> pd.Categorical:
    codes, spellings = pd.factorize(cells.to_numpy())
    if (codes < 0).any():  # a short row's missing cells, whose -1 then picks the last spelling
        spellings = np.append(spellings, "")
    merged, names = pd.factorize(pd.Series(spellings, dtype=object).str.strip())
    return pd.Categorical.from_codes(merged.astype(np.int32)[codes], names)


def _is_filled(cells: pd.Series) -> np.ndarray:
    if isinstance(cells.dtype, pd.CategoricalDtype):
        return (cells != "").to_numpy()
    values = cells.to_numpy()
    return values != b"" if values.dtype.kind == "S" else cells.notna().to_numpy() & (values != b"")
