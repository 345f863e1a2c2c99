"""The tables from which the `nce` op draws classes by a distribution of the user's."""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence

import numpy as np


def alias_tables(distribution: Sequence[float]) -> dict[str, np.ndarray]:
    """Walker's tables, by the op's slot: a uniform draw i stays with probability keep[i], and else becomes alias[i]."""
    keep = np.asarray(distribution, "float64") * len(distribution)
    alias = np.full(len(keep), -1, "int32")
    over, under = deque(np.flatnonzero(keep > 1)), deque(np.flatnonzero(keep < 1))
    while over and under:
        giver, taker = over.popleft(), under.popleft()
        alias[taker], keep[giver] = giver, keep[giver] + keep[taker] - 1
        if keep[giver] != 1:
            (over if keep[giver] > 1 else under).append(giver)
    keep[alias < 0] = 1  # What is left over differs from 1 only by rounding.
    return {
        "CustomDistProbs": np.array(distribution, "float32"),
        "CustomDistAlias": alias,
        "CustomDistAliasProbs": keep.astype("float32"),
    }
