"""The demo checks the kernels of the device that it runs on."""

from types import SimpleNamespace

import torch

from shallow_ext import Ratings, functional
from shallow_ext.cli import main, trials


def test_every_family_is_accurate(device):
    table = trials.compare(Ratings.from_dense(torch.randint(-1, 2, (20, 90)).float()), device)
    families = {"rbf", "rbf_linear", "rbf_logsumexp", "gibbs,", "update,"}
    assert {work.split()[0] for work in table.work} == families
    assert table.error.between(1e-9, 1e-5).all()


def test_the_demo_warns_of_nothing(monkeypatch, capsys, tmp_path):
    monkeypatch.chdir(tmp_path)
    assert main(["demo"]) == 0
    assert capsys.readouterr().err == ""


def test_wrong_kernels_fail_the_demo(monkeypatch, capsys, tmp_path):
    wrong = SimpleNamespace(
        rbf=lambda *inputs: functional.rbf(*inputs) * torch.nan,
        rbf_linear=functional.rbf_linear,
        rbf_logsumexp=functional.rbf_logsumexp,
        gibbs=lambda *inputs, generator, **options: functional.gibbs(*inputs, **options),
    )
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(trials, "functional", wrong)
    assert main(["demo"]) == 1
    error = capsys.readouterr().err
    assert all(
        part in error for part in ("WRONG RESULTS", "rbf and", "sparse", "dense", "Gaussian")
    )
    assert "rbf_linear" not in error
