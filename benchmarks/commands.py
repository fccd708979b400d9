"""Whole commands from start to exit, beside a short script that does the same job.

The ratings are generated, unless SHALLOW_EXT_DATA holds MovieLens 100K as `ml-100k/u1.base`.
"""

import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import pandas as pd
from sklearn import datasets

from benchmarks.harness import OURS, Case
from shallow_ext.cli.rbm import split
from shallow_ext.generated import long_tail_ratings

_HELP = "import argparse; argparse.ArgumentParser().parse_args(['--help'])"
_INFO = "import torch; print(torch.__version__, torch.cuda.device_count())"
_TEXTBOOK_RBM = """
import numpy as np, torch
from rbm_peers import textbook, textbook_update
tables = [torch.from_numpy(np.loadtxt(name, dtype=int)) for name in ("train", "test")]
train, test = torch.full((2, *torch.cat(tables).amax(0)[:2].add(1).tolist()), -1.0)
for dense, rows in zip((train, test), tables):
    dense[rows[:, 0], rows[:, 1]] = (rows[:, 2] >= 3).float()
W, a, b = torch.randn(100, train.shape[1]), torch.randn(1, 100), torch.randn(1, train.shape[1])
for epoch in range(10):
    loss = 0
    for v0 in train.split(100):
        vk, ph0, phk = textbook(v0, W, a, b, 10)
        textbook_update(W, a, b, v0, vk, ph0, phk)
        loss += (v0 - vk)[v0 >= 0].abs().mean()
    print(epoch, loss)
v = torch.bernoulli(torch.sigmoid(torch.bernoulli(torch.sigmoid(train @ W.t() + a)) @ W + b))
print((((v - test).abs() * (test >= 0)).sum(1) / (test >= 0).sum(1)).nanmean())
"""
_SVD_FIT = """
import surprise as s
data = s.Dataset.load_from_folds([("train", "test")], s.Reader("ml-100k"))
(train, test), = s.model_selection.PredefinedKFold().split(data)
model = s.SVD().fit(train)
s.accuracy.rmse(model.test(test))
s.dump.dump("svd", algo=model)
"""
_SVD_RECOMMEND = """
import surprise as s
model = s.dump.load("svd")[1]
user = model.trainset.to_inner_uid("42")
scores = model.qi @ model.pu[user] + model.bi
scores[[item for item, _ in model.trainset.ur[user]]] = -99
print([model.trainset.to_raw_iid(item) for item in scores.argsort()[:-11:-1]])
"""
_SVD_PREDICT = """
import surprise as s
model = s.dump.load("svd")[1]
with open("out.csv", "w") as out:
    for user, item, *_ in map(str.split, open("test")):
        print(user, item, model.predict(user, item).est, sep=",", file=out)
"""
_TEXTBOOK_RBF = """
import torch
y = torch.arange(250) % 3
x = torch.stack([(2.1 * y).cos(), (2.1 * y).sin()], 1) * 0.6 + 0.15 * torch.randn(250, 2)
centers, sigmas = torch.rand(3, 2).mul(2).sub(1).requires_grad_(), torch.rand(3).requires_grad_()
linear = torch.nn.Linear(3, 3)
net = lambda x: linear(((x[:, None] - centers).square().sum(2) / sigmas**2 / -2).exp())
optimizer = torch.optim.Adam([centers, sigmas, *linear.parameters()], 0.01)
for epoch in range(10):
    for rows in torch.randperm(225).split(4):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(net(x[rows]), y[rows]).backward()
        optimizer.step()
    print(epoch, (net(x[:225]).argmax(1) == y[:225]).float().mean())
"""
_SVM_FIT = """
import pickle, numpy as np
from sklearn.svm import {svm}
table = np.random.default_rng(0).permutation(np.loadtxt("{table}", delimiter=",", skiprows=1))
x, y, held = table[:, :-1], table[:, -1], len(table) // 5
print({svm}().fit(x[held:], y[held:]).score(x[:held], y[:held]))
pickle.dump({svm}().fit(x, y), open("svm", "wb"))
"""
_SVM_PREDICT = """
import pickle, numpy as np
x = np.loadtxt("{table}", delimiter=",", skiprows=1)[:, :-1]
np.savetxt("out.csv", pickle.load(open("svm", "rb")).predict(x))
"""
_TABLES = {
    "digits": ("SVC", partial(datasets.load_digits, return_X_y=True)),
    "friedman": ("SVR", partial(datasets.make_friedman1, 10_000, noise=1, random_state=0)),
}


def _write_ratings(folder: Path) -> str:
    """As `train` and `test`, in MovieLens 100K's layout. Returns what they are."""
    real = Path(os.environ.get("SHALLOW_EXT_DATA", folder)) / "ml-100k"
    if real.is_dir():
        shutil.copy(real / "u1.base", folder / "train")
        shutil.copy(real / "u1.test", folder / "test")
        return "MovieLens 100K"
    frame = pd.DataFrame(long_tail_ratings(943, 1682, 100_000, 0)).astype(int).assign(time=0)
    for name, part in zip(("train", "test"), split(frame, 0.2, 0), strict=True):
        part.to_csv(folder / name, sep="\t", header=False, index=False)
    return "100,000 generated ratings"


def cases(device: str) -> Iterator[Case]:
    command = [Path(sysconfig.get_path("scripts")) / "shallow-ext", "--device", device]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        run = partial(subprocess.run, cwd=folder, check=True, stdout=subprocess.DEVNULL)

        def case(
            arguments: str, shape: str, peer: str, script: str, after: Case | None = None
        ) -> Case:
            """`after` is the case that saves the models which this one reads."""
            for earlier in after.runners.values() if after else ():
                earlier()
            runners = {
                OURS: partial(run, [*command, *arguments.split()]),
                peer: partial(run, [sys.executable, "-c", script]),
            }
            return Case(f"shallow-ext {arguments}", shape, runners)

        yield case("--help", "-", "bare argparse", _HELP)
        yield case("info", "-", "import torch", _INFO)
        yield Case("shallow-ext demo", "-", {OURS: partial(run, [*command, "demo"])})  # no peer
        yield case("rbf", "the classic example", "textbook", _TEXTBOOK_RBF)

        ratings = _write_ratings(folder)
        shutil.copy(Path(__file__).parent / "peers" / "rbm.py", folder / "rbm_peers.py")
        yield case("rbm train --test test --recipe textbook", ratings, "textbook", _TEXTBOOK_RBM)
        yield (fit := case("rbm train --test test --save model", ratings, "Surprise", _SVD_FIT))
        yield case("recommend model --user 42", ratings, "Surprise", _SVD_RECOMMEND, fit)
        yield case("predict model test --csv out.csv", ratings, "Surprise", _SVD_PREDICT)

        for table, (svm, load) in _TABLES.items():
            x, y = load()
            pd.DataFrame(x).add_prefix("x").assign(y=y).to_csv(folder / table, index=False)
            shape, script = "{} × {}".format(*x.shape), _SVM_FIT.format(svm=svm, table=table)
            yield (fit := case(f"rbf {table} --target y --save model", shape, svm, script))
            script = _SVM_PREDICT.format(table=table)
            yield case(f"predict model {table} --csv out.csv", shape, svm, script, fit)
