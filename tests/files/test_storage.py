import json
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import safetensors.torch
import torch

from shallow_ext import RBM, Recommender, train_rbm
from shallow_ext.estimators import RBFClassifier, RBFRegressor
from shallow_ext.files import storage
from shallow_ext.files.atomic import check_writable, replacing
from shallow_ext.generated import long_tail_ratings

# Written in format 1, and never to be written again: every later release must read them.
FIXTURES = Path(__file__).parents[1] / "fixtures" / "format1"
EXPECTED = json.loads((FIXTURES / "expected.json").read_text())


def test_a_recommender_of_format_1(device):
    model = Recommender.load(FIXTURES / "recommender", device)
    pairs = pd.DataFrame(EXPECTED["pairs"])
    np.testing.assert_allclose(model.predict(pairs), EXPECTED["liked"], atol=1e-5)
    assert model.recommend(3, 4)["item"].tolist() == EXPECTED["top"]


def test_estimators_of_format_1(device):
    x = pd.DataFrame(EXPECTED["x"])
    classifier = RBFClassifier.load(FIXTURES / "classifier", device)
    assert classifier.classes_.tolist() == ["no", "yes"]
    np.testing.assert_allclose(classifier.predict_proba(x), EXPECTED["chances"], atol=1e-9)
    np.testing.assert_allclose(
        RBFRegressor.load(FIXTURES / "regressor", device).predict(x), EXPECTED["values"], atol=1e-9
    )


def test_a_checkpoint_of_format_1(tmp_path):
    (tmp_path / "run").write_bytes((FIXTURES / "checkpoint").read_bytes())
    rbm = RBM(4, 2, missing_as=0)
    train_rbm(rbm, 2 * torch.eye(4).flip(0) - 1, epochs=2, checkpoint=tmp_path / "run")
    assert rbm.W.tolist() == EXPECTED["W"]


def test_truncated_and_foreign_files(tmp_path):
    whole, path = (FIXTURES / "recommender").read_bytes(), tmp_path / "model"
    for content, message in [
        *((whole[:size], "truncated") for size in (0, 5, 200, len(whole) - 1)),
        (b"user,item,rating\n1,2,3\n", "not saved by shallow_ext"),
        (safetensors.torch.save({"w": torch.ones(1)}), "shallow_ext did not save it"),
        ((FIXTURES / "classifier").read_bytes(), "holds a saved RBF classifier"),
        (whole.replace(b'format":"1"', b'format":"5"'), "has format 5.*upgrade"),
        (whole.replace(b"ranking.order", b"ranking.other"), "is damaged"),
    ]:
        path.write_bytes(content)
        with pytest.raises(ValueError, match=message):
            Recommender.load(path)


def test_any_flipped_bit_is_damage(tmp_path):
    path = tmp_path / "model"
    storage.save(path, storage.Saved("kind", {"a": 1}, {"w": torch.rand(3)}))
    whole = path.read_bytes()
    assert storage.load(path, "kind").settings == {"a": 1}
    assert safetensors.torch.load(whole)["w"].shape == (3,)
    for bit in range(8 * len(whole)):
        flipped = bytearray(whole)
        flipped[bit // 8] ^= 1 << bit % 8
        path.write_bytes(flipped)
        with pytest.raises(ValueError, match="is damaged"):
            storage.load(path, "kind")


def test_a_zeroed_block_is_damage(tmp_path):
    path = tmp_path / "model"
    Recommender(epochs=1, ranking_epochs=1).fit(
        pd.DataFrame(long_tail_ratings(50, 40, 500, seed=0))
    ).save(path)
    whole = path.read_bytes()
    for start in range(0, len(whole), 4096):
        block = bytes(len(whole[start : start + 4096]))
        path.write_bytes(whole[:start] + block + whole[start + 4096 :])
        with pytest.raises(ValueError, match="is damaged"):
            Recommender.load(path)


def test_two_writers_leave_each_others_drafts_alone(tmp_path):
    path = tmp_path / ("m" * 250)
    with replacing(path) as outer:
        outer.write(b"outer")
        with replacing(path) as inner:
            inner.write(b"inner")
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"outer"]


def test_an_interrupted_save_leaves_the_earlier_file(tmp_path, monkeypatch):
    def interrupt(_):
        raise KeyboardInterrupt

    (tmp_path / "model").write_bytes(b"earlier")
    monkeypatch.setattr(os, "fsync", interrupt)
    with pytest.raises(KeyboardInterrupt):
        storage.save(tmp_path / "model", storage.Saved("kind", {}, {}))
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"earlier"]


def test_a_damaged_checkpoint(tmp_path):
    whole = (FIXTURES / "checkpoint").read_bytes()
    (tmp_path / "run").write_bytes(whole.replace(b"velocity.0", b"velocity.9"))
    ratings = 2 * torch.eye(4).flip(0) - 1
    with pytest.raises(ValueError, match="run is damaged"):
        train_rbm(RBM(4, 2, missing_as=0), ratings, epochs=2, checkpoint=tmp_path / "run")


def test_a_file_in_a_read_only_folder_is_refused_before_the_work(tmp_path, monkeypatch):
    (tmp_path / "model").touch()
    monkeypatch.setattr(os, "access", lambda path, mode: not Path(path).is_dir())
    with pytest.raises(PermissionError, match="permission denied"):
        check_writable(tmp_path / "model")
    check_writable(os.devnull)  # which is written in place
