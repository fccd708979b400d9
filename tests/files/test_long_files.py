"""Files that are parsed in several pieces, whose later rows may be unlike the first."""

import random
import sys
import warnings

import pytest

from shallow_ext import read_ratings, read_table
from shallow_ext.files import parsing

LINES = [f"{n // 7},{n},{n % 5}\n" for n in range(400)]


@pytest.fixture
def save(tmp_path, monkeypatch):
    monkeypatch.setattr(parsing, "_PIECE", 500)
    monkeypatch.setattr(parsing, "_PIECE_PER_COLUMN", 1)

    def save(lines):
        (tmp_path / "file").write_bytes("".join(lines).encode())
        return tmp_path / "file"

    return save


@pytest.mark.parametrize("usual", [1, 7, 8, 15, 23, 24])
@pytest.mark.parametrize("late", [7, 8, 9, 16, 17, 25, 300])
def test_no_id_is_cut_short_or_merged(save, usual, late):
    draw = random.Random(usual * late)
    items = ["".join(draw.choices("ab", k=usual)) for _ in range(300)]
    items += ["x" * (late - 1) + "1", "x" * (late - 1) + "2", "x" * (late - 1) + "é"]
    frame = read_ratings(save(f"{n},{item},1\n" for n, item in enumerate(items)))
    assert frame["item"].tolist() == items


def test_a_late_decimal_comma_applies_to_the_whole_column(save):
    lines = ["x;y\n", *["2.000;1\n"] * 300, "1.200,5;1\n"]
    assert read_table(save(lines))["x"].tolist() == [2000] * 300 + [1200.5]


def test_a_quoted_line_ending_cuts_no_row(save):
    lines = [line.replace("\n", ',"seen\n1,2,3\ntwice"\n') for line in LINES]
    assert read_ratings(save(lines))["item"].tolist() == list(range(400))


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("1,2,good", "the rating 'good' is not"),
        ("1,,2", "the item is missing"),
        ("1,2,3,4", "there are more cells"),
        ("1,2,3,4,5", "there are 5 cells"),
    ],
)
def test_errors_count_lines_from_the_start(save, ending, row, message):
    lines = ["Title\n", "user,item,rating\n", "\n", *LINES, row + "\n", *LINES[:50]]
    with pytest.raises(ValueError, match=f"line 404: {message}"):
        read_ratings(save(line.replace("\n", ending) for line in lines))


def test_a_row_is_not_blank_if_only_a_skipped_cell_is_filled(save):
    lines = [line.replace("\n", ",9\n") for line in LINES]
    with pytest.raises(ValueError, match="line 401: the rating is missing"):
        read_ratings(save([*lines, ",,,9\n"]))


def test_threads_leave_the_warning_filters_alone(save, threads):
    path, interval = save(LINES * 10), sys.getswitchinterval()
    warnings.resetwarnings()
    threads(4)
    sys.setswitchinterval(1e-6)
    try:
        for _ in range(10):
            read_table(path, 1)
    finally:
        sys.setswitchinterval(interval)
    assert warnings.filters == []
