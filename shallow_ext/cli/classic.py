"""`shallow-ext rbf` without a table: the classic example."""

from argparse import Namespace

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy
from tqdm import trange

from shallow_ext import RBFNet
from shallow_ext.cli.console import Console
from shallow_ext.generated import three_classes


def run(options: Namespace, out: Console) -> None:
    if options.save or options.target:
        raise ValueError("--save and --target need a table")
    train(options, out, options.centers, options.kernel, options.epochs, options.plot)


def train(
    options: Namespace,
    out: Console,
    centers: int | None = None,
    kernel: str = "gaussian",
    epochs: int | None = None,
    plot: str | None = None,
) -> None:
    x, labels = (tensor.to(options.device) for tensor in three_classes(250, options.seed))
    net = RBFNet(2, centers or 3, 3, kernel, device=options.device)
    adam = torch.optim.Adam(net.parameters(), 0.01, fused=True)
    out.say(f"Training {net.rbf.out_features} centres on 225 generated points in 3 classes.")

    @torch.no_grad()
    def scores(rows: slice) -> dict[str, float]:
        found = net(x[rows])
        return {
            "loss": cross_entropy(found, labels[rows]).item(),
            "accuracy": (found.argmax(1) == labels[rows]).double().mean().item(),
        }

    def circles() -> Tensor:
        return torch.cat([net.rbf.centers, net.rbf.sigmas.abs()[:, None]], 1).detach().cpu()

    history, trail = [], [circles()]
    for epoch in trange(1, (epochs or 10) + 1, unit="epoch", leave=False, disable=None):
        for rows in torch.randperm(225).split(4):
            adam.zero_grad()
            cross_entropy(net(x[rows]), labels[rows]).backward()
            adam.step()
        history.append({"epoch": epoch, **scores(slice(225))})
        trail.append(circles())
        out.say("epoch {epoch:>3}  loss {loss:.4f}  accuracy {accuracy:.3f}".format(**history[-1]))
    test = scores(slice(225, None))
    summary = "On 25 test points: loss {loss:.4f}  accuracy {accuracy:.3f}".format(**test)
    out.say(summary, history=history, test=test)
    if plot:
        from shallow_ext.cli import plots

        plots.moving_centres(
            x.cpu().numpy(), labels.cpu().numpy(), torch.stack(trail).numpy(), plot
        )
