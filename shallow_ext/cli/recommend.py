"""`shallow-ext recommend`."""

import warnings
from argparse import Namespace

from shallow_ext import Recommender, read_titles
from shallow_ext.cli.console import Console
from shallow_ext.cli.outputs import deliver
from shallow_ext.recommender.ids import Ids


def run(options: Namespace, out: Console) -> None:
    personal, similar = bool(options.user or options.rate), options.similar_to is not None
    if personal + options.all + similar != 1:
        raise ValueError("give --user or --rate, or else --all, or else --similar-to")
    users, limits = options.user or [None], {"among": options.among, "exclude": options.exclude}
    if similar and any(limits.values()):
        raise ValueError("--among and --exclude do not go with --similar-to")
    if options.rate and len(users) > 1:
        raise ValueError("--rate describes one user, but --user names several")
    model = Recommender.load(options.model, options.device)
    if similar:
        top = model.similar_items(options.similar_to, options.n)
    elif options.all:
        top = model.recommend_all(options.n, **limits)
    else:
        user = users if len(users) > 1 else users[0]
        top = model.recommend(user, options.n, ratings=dict(options.rate) or None, **limits)
    if options.titles:
        titles = read_titles(
            options.titles,
            item=options.item_column,
            title=options.title_column,
            header=options.header,
        )
        places = Ids(titles.index.tolist()).find(top["item"]).numpy()
        top["title"] = titles.reset_index(drop=True).reindex(places, fill_value="").to_numpy()
        if len(top) and (places < 0).all():
            warnings.warn(f"{options.titles} has none of these items", stacklevel=1)
    deliver(options, out, "recommendations", top)
