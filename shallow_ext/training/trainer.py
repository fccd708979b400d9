"""The training loop."""

import dataclasses
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from tqdm import tqdm

from shallow_ext._core.ambient import isolated
from shallow_ext._core.checks import check_last_axis, check_shape
from shallow_ext._core.precision import widened
from shallow_ext._core.tensors import to_the_end
from shallow_ext.files import storage
from shallow_ext.files.atomic import PathLike
from shallow_ext.layers.parameters import refresh
from shallow_ext.layers.rbm import RBM
from shallow_ext.ratings import Ratings, check_entries
from shallow_ext.training.checkpoint import Checkpoint, describe, digest
from shallow_ext.training.group import ProcessGroup
from shallow_ext.training.recipe import Recipe, generative_recipe
from shallow_ext.training.run import Epoch, Run
from shallow_ext.training.shard import Shard
from shallow_ext.visible import Visible


def _as_ratings(name: str, data: Visible, rbm: RBM) -> Ratings:
    ratings = data if isinstance(data, Ratings) else Ratings.from_dense(data, rbm.visible)
    check_last_axis(name, ratings.shape, rbm.nv, "items, as the RBM does")
    if rbm.visible == "binary":
        return ratings.to(rbm.W.device, rbm.W.dtype)
    check_entries(ratings.values, rbm.units())
    # 16 bits count too few states, and a working copy of Gaussian units has 32.
    is_widened = rbm.visible == "categorical" or rbm.stores_its_weights()
    return ratings.to(rbm.W.device, (widened(rbm.a) if is_widened else rbm.a).dtype)


def _default_recipe(rbm: RBM, shard: Shard, settings: dict[str, Any]) -> Recipe:
    is_generative = rbm.visible != "binary" or (
        shard.is_complete() and not settings.get("implicit")
    )
    if not is_generative:
        return Recipe()
    return generative_recipe(rbm.visible, shard.total_users, rbm.b.numel())


@isolated
def train_rbm(
    rbm: RBM,
    ratings: Visible,
    recipe: Recipe | None = None,
    *,
    validation: Visible | None = None,
    seed: int | None = None,
    checkpoint: PathLike | None = None,
    sharded: bool = False,
    progress: bool | None = None,
    on_epoch: Callable[[Epoch], object] | None = None,
    **settings: Any,
) -> list[Epoch]:
    """Trains `rbm` in place, on its own device, and returns the history.

    `settings` override fields of `recipe`. Without one, the others are those that `checkpoint`
    holds, or else suit the kind of model and data.

    With `validation`, held-out ratings of the same users,
    training stops when their log loss stops falling, and the best weights are kept. `checkpoint`
    names a file to write after each epoch, and to resume from if it exists. The progress bar shows
    if `progress` is true, or if it is None and standard error is a terminal.

    Under torch.distributed every rank must call this. Each passes all the ratings or, if `sharded`,
    only its own users'. All end with the same weights.
    """
    given, group = dataclasses.replace(recipe or Recipe(), **settings), ProcessGroup(rbm.W.device)
    if given.implicit and (rbm.missing_as != 0 or rbm.U is not None or validation is not None):
        raise ValueError("implicit needs missing_as=0, no conditional weights and no validation")
    ratings = _as_ratings("ratings", ratings, rbm)
    if validation is not None:
        validation = _as_ratings("validation", validation, rbm)
        check_shape("validation", validation, *ratings.shape)
    chosen = sorted(settings) if recipe is None else "all"
    group.require_same(
        "the RBM's shape or the settings",
        f"{describe(rbm)} {given} {chosen} {sharded} {validation is None}",
    )
    if group.size > 1 and not sharded:
        tables = [ratings] + ([] if validation is None else [validation])
        advice = "; give every rank the same ratings in the same order, or pass sharded=True"
        group.require_same("the ratings", digest(tables).hex(), advice)
    shard = Shard(ratings, group, sharded)
    if shard.total_ratings == 0:
        raise ValueError("ratings has nothing rated, so there is nothing to train on")
    if validation is not None:
        validation = validation[shard.rows]
        if group.total(torch.tensor(validation.nnz, device=validation.device)) == 0:
            raise ValueError("validation has nothing rated")
    chosen_seed = int(torch.randint(2**63 - 1, ())) if seed is None else int(seed) % 2**64
    chosen_seed = group.from_rank(0, chosen_seed)
    tables = [shard.ratings] + ([] if validation is None else [validation])
    file = None if checkpoint is None else Checkpoint(checkpoint, rbm, tables, group)
    # A default never makes the caller's longer run an error. Its rate follows the new length.
    may_lengthen = recipe is None and "anneal" not in settings
    if recipe is None:
        with storage.blaming(checkpoint or ""):
            held = Recipe(**file.held_settings()) if file and file.saved else None
        given = dataclasses.replace(held or _default_recipe(rbm, shard, settings), **settings)
    if file:
        file.settle(given, None if seed is None else chosen_seed, may_lengthen)
    # Weights that were made in inference mode can be written only there.
    with torch.inference_mode(any(map(Tensor.is_inference, rbm.parameters()))), torch.no_grad():
        run = Run(rbm, shard, given, group, chosen_seed)
        if file and file.saved:
            with storage.blaming(file.path):
                run.resume(file.saved)
            file.saved = None
        else:
            run.start()
        _train(run, validation, file, progress, on_epoch)
    refresh(rbm)
    return run.history


def _train(
    run: Run,
    validation: Ratings | None,
    file: Checkpoint | None,
    progress: bool | None,
    on_epoch: Callable[[Epoch], object] | None,
) -> None:
    hidden = run.group.hides_bar(progress)
    done, total = len(run.history) * run.batches, run.recipe.epochs * run.batches
    run.learner.load()
    with tqdm(initial=done, total=total, unit="batch", disable=hidden, leave=False) as bar:
        while not run.is_over():
            epoch = run.train_epoch(validation, bar.update)
            bar.set_postfix(epoch=epoch.epoch, loss=epoch.loss, refresh=False)
            if file:
                file.write(*run.state())
            if on_epoch:
                on_epoch(epoch)
                run.learner.load()  # it may have changed the weights
    if run.best:
        to_the_end(lambda: run.rbm.load_state_dict(run.best))
