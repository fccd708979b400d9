"""Delimited text as people save it: decoding it, and finding its delimiter and its first rows."""

import csv
import re
from collections import Counter
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from bs4.dammit import UnicodeDammit

from shallow_ext.files.atomic import PathLike

MAX_BYTES = 4 * 2**30
MAX_COLUMNS = 100_000
_HEAD_ROWS, _HEAD_CHARACTERS = 200, 2**22
_UNIT_SEPARATOR = "\x1f"  # stands in for "::", since pandas' quick parser takes one character
# Of two that fit equally well the first wins, so the commas in "1;2;3,5" are decimal.
_DELIMITERS = (_UNIT_SEPARATOR, "\t", ";", ",", "|", " ")
_NUMBER = re.compile(r"[-+−]?(\d+([.,]\d*)?|[.,]\d+)([eE][-+]?\d+)?")
_LINE = re.compile(r"[^\r\n]*(\r\n?|\n)|[^\r\n]+")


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


def plain(text: str, delimiter: str) -> str:
    """With one character for each line ending and for each delimiter."""
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    return text.replace("::", delimiter) if delimiter == _UNIT_SEPARATOR else text


class DelimitedFile:
    """A file with at least `columns` columns. `head` is its first rows that are not blank."""

    def __init__(self, path: PathLike, columns: int) -> None:
        self.path = path
        self.text = _read_text(path)
        heads = {delimiter: self._head(delimiter) for delimiter in _DELIMITERS}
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
        self.quoting = _quoting(self.text, self.delimiter)

    def _head(self, delimiter: str) -> list[Row]:
        found = _LINE.finditer(self.text, 0, _HEAD_CHARACTERS)
        whole = (line[0] for line in found if line.end() < _HEAD_CHARACTERS or not line.start())
        lines = (plain(line, delimiter).strip(" \n") + "\n" for line in whole)
        quoting = _quoting(self.text, delimiter)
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

    def start_of(self, line: int) -> int:
        """Where that line starts in `text`."""
        return sum(len(found[0]) for found in islice(_LINE.finditer(self.text), line - 1))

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


def _quoting(text: str, delimiter: str) -> int:
    """MovieLens' own formats do not quote, and their titles may start with a quotation mark."""
    bare = delimiter in (_UNIT_SEPARATOR, "|") and not re.search(r'(^|[\r\n])"', text[:4096])
    return csv.QUOTE_NONE if bare else csv.QUOTE_MINIMAL


def _usual_width(rows: list[Row]) -> tuple[int, int]:
    """The commonest number of cells, and how many rows have it."""
    counts = Counter(len(row.cells) for row in rows)
    return max(counts.items(), key=lambda pair: pair[::-1], default=(0, 0))


def _fit(rows: list[Row], columns: int) -> float:
    """The share of rows that have the usual width, if that is enough."""
    width, count = _usual_width(rows)
    return count / len(rows) if width >= max(columns, 2) else 0
