import pandas as pd
import pytest

from shallow_ext import Recommender
from shallow_ext.cli.rbm import split
from shallow_ext.generated import long_tail_ratings


@pytest.fixture(scope="session")
def data():
    frame = pd.DataFrame(long_tail_ratings(500, 400, 25_000, seed=0))
    return split(
        frame.assign(
            item=frame["item"].map("{:04}".format), user=frame["user"].astype("int64") + 10**12
        ),
        0.2,
        0,
    )


@pytest.fixture(scope="session")
def model(data):
    return Recommender().fit(data[0])
