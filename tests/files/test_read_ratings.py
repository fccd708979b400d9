import os
import random

import pytest

from shallow_ext import read_ratings, read_titles
from shallow_ext.files import delimited

ROWS = [[1, 10, 0.5], [1, 20, 3.5], [2, 10, 4.0]]
PLAIN = "1,10,0.5\n1,20,3.5\n2,10,4\n"
HEADED = "user,item,rating\n" + PLAIN


@pytest.fixture
def read(tmp_path):
    def read(content, reader=read_ratings, **options):
        path = tmp_path / "file"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return reader(path, **options)

    return read


@pytest.mark.parametrize(
    "content",
    [
        PLAIN,
        PLAIN.rstrip(),
        *(
            text.replace(",", mark)
            for text in (PLAIN, HEADED)
            for mark in ["\t", ";", "::", " ", "   ", "|", " , "]
        ),
        PLAIN.replace("\n", ",978300760\n"),
        PLAIN.replace("\n", ",2020-01-01 10:00\n"),
        PLAIN.replace("\n", ",\n"),
        '"user","item","rating"\n"1","10","0.5"\n"1","20","3.5"\n"2","10","4"\n',
        "userId,movieId,rating,timestamp\n" + PLAIN.replace("\n", ",5\n"),
        "User-ID;ISBN;Book-Rating\n1;10;0,5\n1;20;3,5\n2;10;4\n",
        "1;10;0,5\n1;20;3,5\n2;10;4,0\n",
        'USER,MOVIE,RATING\n1,10,"0,5"\n1,20,"3,5"\n2,10,4\n',
        "rating,movie,user\n0.5,10,1\n3.5,20,1\n4,10,2\n",
        ",user_id,title,movie_id,rating\n0,1,A,10,.5\n1,1,B,20,3.5\n2,2,A,10,4\n",
        HEADED.replace("\n", "\r\n"),
        HEADED.replace("\n", "\r"),
        *(text.encode(code) for text in (PLAIN, HEADED) for code in ("utf-8-sig", "utf-16")),
        "\n\n" + HEADED.replace("\n", "\n\n,,\n  \n"),
        "Évaluations 2024\n\n".encode("latin-1") + HEADED.encode(),
        "My ratings,,\nExported: 2024-01-01,,\n,,\n" + HEADED,
        "Exported,2024\n" + HEADED,
        "My ratings 2024\n" + HEADED.replace(",", " "),
        "My ratings\n" + PLAIN,
        "My own list\n" + PLAIN.replace(",", " "),
        "1.0,10.0,0.5\n1.0,20.0,3.5\n2.0,10.0,4.0\n",
        "sep=;\n" + HEADED.replace(",", ";"),
    ],
)
def test_the_same_table(read, content):
    frame = read(content)
    assert list(frame.columns) == ["user", "item", "rating"]
    assert frame.to_numpy().tolist() == ROWS
    assert [dtype.kind for dtype in frame.dtypes] == ["i", "i", "f"]


@pytest.mark.parametrize("encoding", ["utf-8", "latin-1"])
def test_ids_come_back_as_written(read, encoding):
    items = ["0104257", "034545104X", "NA", "Zoë", "1e3"]
    frame = read("".join(f"1000000000000,{item},0\n" for item in items).encode(encoding))
    assert frame["item"].tolist() == items
    assert frame["user"].tolist() == [10**12] * 5
    assert read("1,007,1\n1,7,1\n")["item"].tolist() == ["007", "7"]


def test_the_later_rating_counts_and_is_reported(read):
    with pytest.warns(UserWarning, match="1 rating"):
        frame = read("1,10,5\n" + PLAIN)
    assert frame.to_numpy().tolist() == ROWS
    assert frame.attrs["repeats"] == 1


def test_options_name_the_columns(read):
    content = "note,wer,was\n0.5,1,10\n3.5,1,20\n4,2,10\n"
    with pytest.raises(ValueError, match="name the columns"):
        read(content)
    for options in (
        {"user": "wer", "item": "WAS", "rating": "note"},
        {"user": 2, "item": 3, "rating": 1},
    ):
        assert read(content, **options).to_numpy().tolist() == ROWS


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (HEADED + "\n3,10,good\n", "line 6: the rating 'good' is not a number"),
        ("1,10,five\n" + PLAIN, "line 1: the rating 'five' is not a number"),
        (PLAIN + "3,10,nan\n", "line 4: the rating 'nan'"),
        (PLAIN + "3,10\n", "line 4: the rating is missing"),
        ("3,10\n" + PLAIN, "line 1: the rating is missing"),
        (PLAIN + ",10,3\n", "line 4: the user is missing"),
        (PLAIN + "3,10,3,5\n", "line 4: there are more cells"),
        (HEADED + "3,10,3,5,6\n", "line 5: there are 5 cells"),
        ("user,item,rating\n1,10,3,5\n1,20,4,5\n2,10,0,5\n", "line 2: there are more cells"),
        (PLAIN + '3,"10,3\n', "line 4: a quote is never closed"),
        (PLAIN + '3,"10,3\n4,11",3\n', "line 4: the item runs over several lines"),
        (
            "user,what,rating\n" + PLAIN,
            "line 1: cannot tell which of user, what, rating is the item",
        ),
        ("1;2;1,234\n", "decimal or a thousands mark"),
        ("user,item,rating\n", "holds no ratings"),
        ("", "is empty"),
        ("1,2\n3,4\n", "has 2 column"),
        (b"PK\x03\x04\x00\x00", "not a text file"),
    ],
)
def test_errors_name_the_cause(read, content, message, caplog):
    with pytest.raises(ValueError, match=message):
        read(content)
    assert not caplog.records


def test_a_file_past_the_limit_is_refused_unread(tmp_path):
    path = tmp_path / "huge"
    path.touch()
    os.truncate(path, delimited.MAX_BYTES + 1)
    with pytest.raises(ValueError, match="limit of 4 GiB"):
        read_ratings(path)


@pytest.mark.parametrize("seed", range(10))
def test_random_files_round_trip(read, seed):
    draw = random.Random(seed)
    mark = draw.choice([",", ";", "\t", "::"])
    rows = [
        [f"u {n}", draw.choice(["a b", "é", "0012", "x'y"]), draw.randint(0, 20) / 2]
        for n in range(300)
    ]
    lines = [mark.join(map(str, row)) + draw.choice(["\n", "\n\n", "\r\n"]) for row in rows]
    assert read("".join(lines).encode(draw.choice(["utf-8", "cp1252"]))).to_numpy().tolist() == rows


@pytest.mark.parametrize(
    "content",
    [
        '1|Misérables, Les (1995)|01-Jan-1995||http://x?y|0|1\n2|"Go" (1999)|||http://z|1|0\n'.encode(
            "latin-1"
        ),
        '1::Misérables, Les (1995)::Drama|War\n2::"Go" (1999)::Comedy\n'.encode("latin-1"),
        'movieId,title,genres\n1,"Misérables, Les (1995)",Drama|War\n2,"""Go"" (1999)",Comedy\n',
        'Films\n\nTitle;ID\nMisérables, Les (1995);1\n"""Go"" (1999)";2\n',
    ],
)
def test_titles(read, content):
    assert read(content, read_titles).to_dict() == {1: "Misérables, Les (1995)", 2: '"Go" (1999)'}


def test_real_files(real_data):
    small = read_ratings(real_data / "ml-latest-small/ratings.csv")
    assert (len(small), small["item"].nunique(), small["rating"].min()) == (100_836, 9724, 0.5)
    tweets = read_ratings(real_data / "movietweetings/ratings.dat")
    assert (len(tweets), tweets["item"][2], tweets["rating"].max()) == (100_000, "0104257", 10)
    assert (
        read_titles(real_data / "ml-latest-small/movies.csv")[11]
        == "American President, The (1995)"
    )
