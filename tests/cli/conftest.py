import json

import pandas as pd
import pytest
from sklearn import datasets

from shallow_ext.cli import main
from shallow_ext.generated import long_tail_ratings


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    """Runs a command among example files. Returns its output, or its error if it must fail.

    `run.remarks` is then what it wrote to standard error.
    """
    monkeypatch.chdir(tmp_path)
    pd.DataFrame(long_tail_ratings(200, 100, 4000, 0)).to_csv("ratings.csv", index=False)
    pd.DataFrame({"movieId": range(100), "title": [f"=Film {n}" for n in range(100)]}).to_csv(
        "movies.csv", index=False
    )
    iris = datasets.load_iris(as_frame=True)
    iris.data.assign(kind=iris.target_names[iris.target]).to_csv("iris.csv", index=False)

    def run(command, status=0):
        assert main(command.split()) == status
        out, run.remarks = capsys.readouterr()
        return run.remarks if status else json.loads(out) if "--json" in command else out

    return run
