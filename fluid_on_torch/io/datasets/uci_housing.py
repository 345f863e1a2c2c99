"""Boston house prices. A sample is (13 centred and scaled features, [price]), in float64."""

from __future__ import annotations

import contextlib
import os
from typing import Any

import numpy as np

from fluid_on_torch.io.datasets import common
from fluid_on_torch.io.readers.decorators import Reader

__all__ = ["test", "train"]

URL, MD5 = "http://paddlemodels.bj.bcebos.com/uci_housing/housing.data", "d4accdce7a25600298819f8e28e8d593"
feature_names = [
    "CRIM",  # crime rate
    "ZN",  # land in large lots
    "INDUS",  # land for industry
    "CHAS",  # borders the river
    "NOX",  # nitric oxides
    "RM",  # rooms per home
    "AGE",  # homes built before 1940
    "DIS",  # distance to jobs
    "RAD",  # access to highways
    "TAX",  # property tax
    "PTRATIO",  # pupils per teacher
    "B",  # function of the share of Black residents
    "LSTAT",  # residents of low status
]

UCI_TRAIN_DATA: Any = None
UCI_TEST_DATA: Any = None


def feature_range(maximums: np.ndarray, minimums: np.ndarray) -> None:
    """Draw each feature's range in `image/ranges.png`. Tutorials rely on the folder for their own plots."""
    os.makedirs("image", exist_ok=True)
    figure = common.require("matplotlib.figure", "matplotlib", "uci_housing").Figure(figsize=(10, 6))
    axes = figure.subplots()
    axes.bar(feature_names[: len(maximums)], (maximums - minimums)[: len(feature_names)])
    axes.set_title("Range of each feature")
    figure.savefig(os.path.join("image", "ranges.png"), dpi=48)


def load_data(filename: str, feature_num: int = 14, ratio: float = 0.8) -> None:
    """Load the table once, scale its features to (x - mean) / (max - min), and split it at `ratio`."""
    global UCI_TRAIN_DATA, UCI_TEST_DATA
    if UCI_TRAIN_DATA is None or UCI_TEST_DATA is None:
        with open(filename) as file:
            table = np.array(file.read().split(), np.float64).reshape(-1, feature_num)
        highest, lowest, mean = (values[:-1] for values in (table.max(0), table.min(0), table.mean(0)))
        with contextlib.suppress(ImportError, OSError):
            feature_range(highest, lowest)
        table[:, :-1] = (table[:, :-1] - mean) / (highest - lowest)
        UCI_TRAIN_DATA, UCI_TEST_DATA = np.split(table, [int(len(table) * ratio)])


def fetch() -> str:
    """Download the file now, and return its path."""
    return common.download(URL, "uci_housing", MD5)


def train() -> Reader:
    """The first 404 samples."""
    load_data(fetch())
    return lambda: ((row[:-1], row[-1:]) for row in UCI_TRAIN_DATA)


def test() -> Reader:
    """The last 102 samples."""
    load_data(fetch())
    return lambda: ((row[:-1], row[-1:]) for row in UCI_TEST_DATA)


def predict_reader() -> tuple[np.ndarray]:
    """The features of the first test sample."""
    load_data(fetch())
    return (UCI_TEST_DATA[0, :-1],)
