"""`shallow-ext rbm`: trains on a ratings file."""

import dataclasses
import os
from argparse import Namespace

import numpy as np
import pandas as pd
import torch
import torch.distributed as dist

from shallow_ext import RBM, Recommender, identity, read_ratings
from shallow_ext.cli.console import Console
from shallow_ext.cli.processes import join_group
from shallow_ext.layers.likelihood import visible_logits
from shallow_ext.recommender.evaluation import HeldOut
from shallow_ext.recommender.meaning import Meaning
from shallow_ext.recommender.table import Table
from shallow_ext.training import Epoch, Recipe, train_rbm


def split(frame: pd.DataFrame, share: float, seed: int) -> tuple[pd.DataFrame, pd.DataFrame]:
    held = np.random.default_rng(seed).permutation(len(frame)) < round(share * len(frame))
    if held.all() or not held.any():
        raise ValueError(f"--test-share {share} of {len(frame)} ratings leaves one side empty")
    return frame[~held], frame[held]


def ratings_in(path: str, options: Namespace, implicit: bool) -> pd.DataFrame:
    columns = {role: getattr(options, f"{role}_column") for role in ("user", "item", "rating")}
    return read_ratings(
        path, **columns, implicit=implicit, header=options.header, matrix=options.matrix
    )


def _report(out: Console, model: str, epoch: Epoch) -> None:
    out.say(f"{model:<10}  epoch {epoch.epoch:>3}  loss {epoch.loss:.4f}")


def _textbook(
    options: Namespace,
    out: Console,
    train: pd.DataFrame,
    test: pd.DataFrame | None,
    meaning: Meaning,
) -> tuple[pd.DataFrame, pd.DataFrame | None]:
    if meaning.implicit:
        raise ValueError("the textbook recipe needs ratings, and these are implicit feedback")
    table = Table.of(train, meaning)
    liked = table.liked(table.stars).to(options.device)
    rbm = RBM(len(table.items), options.hidden or 100, device=options.device)
    for weight in rbm.parameters():
        torch.nn.init.normal_(weight)
    recipe = dataclasses.replace(
        Recipe.textbook(), epochs=options.epochs or Recipe.textbook().epochs
    )
    epochs = train_rbm(
        rbm, liked, recipe, seed=options.seed, on_epoch=lambda e: _report(out, "textbook", e)
    )
    history = pd.DataFrame(
        [("textbook", e.epoch, e.loss) for e in epochs], columns=["model", "epoch", "loss"]
    )
    if test is None:
        return history, None
    held = HeldOut(table, test)
    users, items = held.people.to(options.device), held.items.to(options.device)

    def chances(hidden: torch.Tensor) -> torch.Tensor:
        logits = visible_logits(hidden, rbm.W, rbm.b, users, items.clamp_min(0))
        return logits.masked_fill(items < 0, 0).cpu().double().sigmoid()

    means, draws = rbm.sample_h(held.training_rows.to(options.device))
    ours = held.rating_scores(chances(means).clamp(1e-15, 1 - 1e-15))
    ours["error"] = held.error(chances(draws).bernoulli())  # from draws, as the textbook has it
    return history, held.score_table(ours)[list(ours)]


def _describe(out: Console, train: pd.DataFrame, meaning: Meaning) -> None:
    unrated = int(meaning.stars(train).isnan().sum())
    users, items = (len(identity.factorize(train[role])[1]) for role in ("user", "item"))
    sizes = {"ratings": len(train) - unrated, "users": users, "items": items}
    text = f"Training on {sizes['ratings']:,} {'likes' if meaning.implicit else 'ratings'}"
    text += f" by {users:,} users of {items:,} items"
    if meaning.threshold is None:
        text += ", as implicit feedback."
    else:
        values = "Counts" if meaning.implicit else "Ratings"
        text += f". {values} of {meaning.threshold:g} and above are liked."
    if unrated:
        text += f"\n{meaning.remark(unrated)} (--unrated)."
    out.say(text, **dataclasses.asdict(meaning), **sizes, seen_not_rated=unrated)


def train_and_test(
    options: Namespace, out: Console, train: pd.DataFrame, test: pd.DataFrame | None
) -> None:
    everything = train
    meaning = Meaning.of(everything, options.threshold, options.implicit, options.unrated)
    if options.test_share:
        train, test = split(everything, options.test_share, options.seed)
    _describe(out, train, meaning)
    if options.recipe == "textbook":
        history, scores = _textbook(options, out, train, test, meaning)
    else:
        prefix = "ranking_" * meaning.implicit  # which is then the only model
        sizes = {
            prefix + name: size for name in ("hidden", "epochs") if (size := getattr(options, name))
        }
        model = Recommender(
            **dataclasses.asdict(meaning), **sizes, seed=options.seed, device=options.device
        )
        history = model.fit(train, on_epoch=lambda name, epoch: _report(out, name, epoch)).history_
        scores = None if test is None else model.evaluate(test)
        if options.save and options.test_share:  # or it would recommend what was held out
            model.fit(everything)
        if options.save and not out.silent:
            model.save(options.save)
            out.say(f"Saved the model to {options.save}", saved=options.save)
    out.record(history=history)
    if test is not None and scores is not None:
        what = "likes" if meaning.implicit else "ratings (error is the textbook's test error)"
        out.say(f"\nOn {scores.attrs['scored']:,} test {what}:", test=scores.attrs)
        out.table("scores", scores.reset_index())
    if options.plot and not out.silent:
        from shallow_ext.cli import plots

        plots.learning_curves(history, options.plot)


def run(options: Namespace, out: Console) -> None:
    if options.recipe == "textbook" and options.save:
        raise ValueError("--save needs the default recipe; the textbook's is only for comparison")
    train = ratings_in(options.train, options, bool(options.implicit))
    test = ratings_in(options.test, options, bool(options.implicit)) if options.test else None
    if "TORCHELASTIC_RUN_ID" not in os.environ:
        return train_and_test(options, out, train, test)
    join_group(options.device)
    out.silent = dist.get_rank() > 0
    try:
        return train_and_test(options, out, train, test)
    finally:
        dist.destroy_process_group()
