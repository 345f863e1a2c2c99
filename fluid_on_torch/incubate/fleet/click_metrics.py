"""Figures of a click model, from how many clicked and unclicked samples fell in each bucket of predicted rate."""

from __future__ import annotations

import math

import numpy as np

_WIDEST_SPAN = 0.01
_LARGEST_UNCERTAINTY = 0.05


def area_under_curve(clicked: np.ndarray, unclicked: np.ndarray) -> float:
    """The AUC, or 0.5 if one kind of sample is missing."""
    clicked, unclicked = clicked[::-1].astype("float64"), unclicked[::-1].astype("float64")
    pairs = clicked.sum() * unclicked.sum()
    return float((unclicked * (clicked.cumsum() - clicked / 2)).sum() / pairs) if pairs else 0.5


def bucket_error(clicked: np.ndarray, unclicked: np.ndarray) -> float:
    """The mean of |actual rate / predicted rate - 1| over runs of buckets that hold enough samples to tell."""
    weighted_error = counted = shows = clicks = expected = 0.0
    start = -1.0
    for index, (yes, no) in enumerate(zip(clicked.tolist(), unclicked.tolist())):
        rate = index / len(clicked)
        if rate - start > _WIDEST_SPAN:
            start, shows, clicks, expected = rate, 0.0, 0.0, 0.0
        shows, clicks, expected = shows + yes + no, clicks + yes, expected + rate * (yes + no)
        if expected and math.sqrt((1 - expected / shows) / expected) < _LARGEST_UNCERTAINTY:
            weighted_error, counted, start = weighted_error + abs(clicks / expected - 1) * shows, counted + shows, -1.0
    return weighted_error / counted if counted else 0.0
