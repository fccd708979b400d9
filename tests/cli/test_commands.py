import json
import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from support.launch import torchrun

from shallow_ext import Recommender
from shallow_ext.estimators import RBFClassifier, RBFRegressor, load_rbf


def is_picture(name):
    with open(name, "rb") as file:
        return file.read(4) == b"\x89PNG"


def test_from_ratings_to_recommendations(run):
    text = run("rbm ratings.csv --test-share 0.2 --save model --plot curves.png")
    assert all(
        part in text
        for part in ("3 and above are liked", "epoch   1  loss", "item mean", "always liked")
    )
    assert is_picture("curves.png")
    everything = Recommender.load("model").recommend_all(100)
    assert everything.merge(pd.read_csv("ratings.csv")).empty
    top = run("recommend model --user 42 --titles movies.csv -n 3 --json")["recommendations"]
    assert [row["item"] for row in top] == Recommender.load("model").recommend(42, 3)[
        "item"
    ].tolist()
    assert all(row["title"] == f"=Film {row['item']}" for row in top)
    assert 0 not in [
        row["item"] for row in run("recommend model --rate 0=5 --json")["recommendations"]
    ]
    run("recommend model --all --titles movies.csv --csv top.csv")
    assert pd.read_csv("top.csv")["title"].str.startswith("'=Film").tolist() == [True] * 2000
    chances = [row["probability"] for row in run("predict model ratings.csv --json")["predictions"]]
    assert chances == pytest.approx(Recommender.load("model").predict(pd.read_csv("ratings.csv")))


def test_the_textbook_recipe_repeats_with_its_seed(run):
    first, second, other = (
        run(f"--seed {seed} rbm ratings.csv --test-share 0.2 --recipe textbook --json")
        for seed in (1, 1, 2)
    )
    assert first == second != other
    assert len(first["history"]) == 10
    assert 0.1 < first["scores"][0]["error"] < 0.45


def test_the_classic_example(run):
    result = run("rbf --json --plot centres.png")
    assert len(result["history"]) == 10
    assert result["test"]["accuracy"] > 0.9
    assert is_picture("centres.png")


def test_from_a_table_to_predictions(run):
    assert (
        run("rbf iris.csv --target kind --save model --plot fit.png --json")["test"]["accuracy"]
        > 0.9
    )
    assert is_picture("fit.png")
    iris = pd.read_csv("iris.csv")
    iris.iloc[:, ::-1].to_csv("new.csv", sep=";", decimal=",", index=False)
    run("predict model new.csv --csv out.csv")
    assert (pd.read_csv("out.csv")["prediction"] == iris["kind"]).mean() > 0.95
    result = run("rbf iris.csv --target 3 --ignore kind --epochs 300 --plot line.png --json")
    assert (result["task"], len(result["features"])) == ("regress", 3)
    assert result["test"]["r2"] > 0.9
    assert is_picture("line.png")


def test_demo_and_info(run):
    text = run("demo")
    assert "generated" in text
    assert "speed-up" in text
    assert run("info --json")["cpu_isa"] in run("info")


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("rbm nowhere.csv", "nowhere.csv: No such file"),
        ("rbm iris.csv", "name the columns"),
        ("rbm ratings.csv --save no/folder/model", "does not exist"),
        ("rbm ratings.csv --save ratings.csv", "would overwrite"),
        ("rbm ratings.csv --threshold 9", "nothing is liked"),
        ("rbm ratings.csv --device cuda:99", "--device cuda:99 cannot be used"),
        ("rbf --plot picture.doc", "picture format"),
        ("rbf --kernel bump", "kernel is 'bump'"),
        ("rbf iris.csv", "--target"),
        ("rbf iris.csv --target kind --task regress", "needs numbers"),
        ("rbm ratings.csv --test ratings.csv", "are also in training"),
        ("rbm ratings.csv --implicit --recipe textbook", "needs ratings"),
        ("recommend ratings.csv --user 1", "not saved by shallow_ext"),
        ("recommend model", "give --user"),
    ],
)
def test_errors_take_one_line(run, command, message):
    (line,) = run(command, status=1).splitlines()
    assert message in line


def test_ctrl_c_leaves_the_earlier_model(run, monkeypatch):
    def interrupt(_):
        raise KeyboardInterrupt

    run("rbm ratings.csv --epochs 1 --threshold 4 --save model")
    monkeypatch.setattr(os, "fsync", interrupt)
    assert "interrupted" in run("rbm ratings.csv --epochs 1 --save model", status=130)
    assert Recommender.load("model").threshold_ == 4


@pytest.mark.parametrize(
    ("target", "kind", "name"), [("kind", RBFClassifier, "accuracy"), ("y", RBFRegressor, "r2")]
)
def test_the_command_and_the_estimator_agree(run, target, kind, name):
    x = pd.read_csv("iris.csv").assign(y=np.arange(150) / 7)
    y, x = x[target], x.iloc[:, :4]
    x.assign(**{target: y}).to_csv("table.csv", index=False)
    score = run(f"rbf table.csv --target {target} --save model --json")["test"][name]
    held = np.random.default_rng(0).permutation(150) < 30
    assert score == pytest.approx(kind().fit(x[~held], y[~held]).score(x[held], y[held]))
    saved, fitted = load_rbf("model"), kind().fit(x, y)
    assert vars(saved).keys() == {*vars(fitted), "notes_"}
    assert saved.predict(x).tolist() == pytest.approx(fitted.predict(x).tolist())


def test_a_model_without_names_needs_its_number_of_columns(run):
    RBFRegressor().fit(np.eye(3), [1, 2, 3]).save("model")
    assert "4 columns, but the model needs 3" in run("predict model iris.csv --ignore 5", status=1)


def test_as_a_process_without_matplotlib(run):
    script = "import sys; sys.modules['matplotlib'] = None; import shallow_ext.__main__"
    command = "rbf iris.csv --target kind --epochs 5"
    text = subprocess.check_output([sys.executable, "-c", script, *command.split()], text=True)
    assert text == run(command)


def test_a_process_that_fails_says_so(run):
    done = subprocess.run([sys.executable, "-m", "shallow_ext", "rbm", "no"], capture_output=True)
    assert (done.returncode, done.stdout) == (1, b"")
    assert b"no: No such file" in done.stderr


def test_two_processes_report_and_save_once_about_what_one_would(run):
    command = "rbm ratings.csv --test-share 0.2 --epochs 5 --device cpu --json --save"
    text = torchrun(*f"-m shallow_ext {command} two".split())
    two, one = json.loads(text), run(f"{command} one")
    histories = [pd.DataFrame(report["history"])[["model", "epoch"]] for report in (two, one)]
    pd.testing.assert_frame_equal(*histories)
    scores = [pd.DataFrame(report["scores"]) for report in (two, one)]
    pd.testing.assert_frame_equal(*scores, atol=0.005, rtol=0)  # the threads' rounding differs
    pairs = pd.read_csv("ratings.csv")
    chances = [pd.Series(Recommender.load(name).predict(pairs)) for name in ("two", "one")]
    assert (chances[0] - chances[1]).abs().mean(skipna=False) < 0.001


def test_what_an_application_asks_for(run):
    scores = run("rbm ratings.csv --test-share 0.2 --save model --json")["scores"]
    rmse = {row["model"]: row["rmse"] for row in scores}
    assert rmse["rbm"] < rmse["item mean"]
    model = Recommender.load("model")

    def listed(options, file="model"):
        return pd.DataFrame(run(f"recommend {file} {options} --json")["recommendations"])

    assert listed("--similar-to 3")["item"].equals(model.similar_items(3)["item"])
    best = model.recommend(42, 3)["item"].tolist()
    top = listed(f"--user 42 --user 7 --among {best[1]} --among {best[2]} --exclude {best[1]}")
    assert top.query("user == '42'")["item"].tolist() == best[2:]

    more = pd.DataFrame({"user": [42, 9999, 9999], "item": [best[0], 3, 11], "rating": [1, 5, 4]})
    more.to_csv("more.csv", index=False)
    run("update model more.csv --save new")
    assert best[0] not in listed("--user 42", "new")["item"].tolist()
    assert listed("--user 9999", "new")["item"].equals(listed("--rate 3=5 --rate 11=4")["item"])
    stars = pd.DataFrame(run("predict new more.csv --json")["predictions"])["rating"]
    assert stars.tolist() == pytest.approx(model.update(more).predict_rating(more), abs=1e-5)
