"""Where a file's table starts: below any title, with a header or without."""

from collections.abc import Collection, Sequence

from shallow_ext.files.delimited import DelimitedFile, Row, is_number, simplified


def given_names(columns: Sequence[object]) -> list[str]:
    """Of columns that are given by name or by number, the names, simplified."""
    return [simplified(c) for c in columns if isinstance(c, str) and not c.isdecimal()]


def _numbers(row: Row) -> int:
    return sum(map(is_number, row.cells))


class Top:
    """The first rows of a file.

    `wanted` has, for each column that is looked for, the simplified names that it may have. With
    `ids`, every one of those columns is filled, data may be text but for one cell, and no name is a
    number. Without, data is mostly numbers, and names may be numbers too.
    """

    def __init__(self, file: DelimitedFile, wanted: Sequence[Collection[str]], ids: bool) -> None:
        self._file, self._wanted, self._ids = file, wanted, ids

    def _is_full(self, row: Row) -> bool:
        least = len(self._wanted) if self._ids else min(self._file.width, 2)
        return len(row.cells) >= self._file.width and row.filled() >= least

    def _is_text(self, row: Row) -> bool:
        """A little text among numbers is likelier a slip in the data than a header."""
        return not _numbers(row) if self._ids else 2 * _numbers(row) < row.filled()

    def named_header(self) -> Row | None:
        """The last row before the data that names a wanted column."""
        file, header = self._file, None
        for row in file.head:
            full, cells = self._is_full(row), set(map(simplified, row.cells))
            known = sum(not cells.isdisjoint(names) for names in self._wanted)
            text = self._is_text(row)
            named = known >= (1 if full else 2) and row.filled() >= min(file.width, 2)
            # Cut at its spaces, a title with a year in it can pass for data.
            title = self._ids and file.delimiter == " " and not header
            if named and (text or (full and not self._ids and not header)):
                header = row
                if known == len(self._wanted) and len(row.cells) == file.width:
                    break
            elif full and not text and not title:
                break  # the data has begun, so a later match is only a label
        return header

    def first_full_row(self) -> Row:
        """Or an earlier one that is all numbers."""
        rows = (r for r in self._file.head if self._is_full(r) or _numbers(r) == r.filled())
        return next(rows, self._file.head[0])

    def _has_text_above_numbers(self, row: Row) -> bool:
        below = [other.cells for other in self._file.head if other.line > row.line]
        for column, cell in enumerate(row.cells):
            if cell and not is_number(cell):
                under = [is_number(cells[column]) for cells in below if column < len(cells)]
                if 2 * sum(under) >= len(under):
                    return True
        return False

    def unnamed_header(self) -> Row | None:
        """The first full row, if it has text above a column of numbers."""
        row = self.first_full_row()
        return row if self._is_text(row) and self._has_text_above_numbers(row) else None

    def _is_title(self, row: Row) -> bool:
        if self._ids:  # any cells may be text, so only what cannot be cut into cells is a title
            return not _numbers(row) and (row.filled() == 1 or self._file.delimiter == " ")
        return not self._is_full(row) and (not _numbers(row) or self._has_text_above_numbers(row))

    def first_data_row(self) -> Row:
        """Where there is no header. A row that may be data with a gap is kept, to be reported."""
        head = self._file.head
        return next((row for row in head if not self._is_title(row)), head[0])
