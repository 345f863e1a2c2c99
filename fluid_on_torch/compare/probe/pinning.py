"""Fixing the randomness that a Program's seed doesn't reach, in the same way on both sides."""

from __future__ import annotations

import os
import random
from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any

_ON_GLOBAL_STREAM = {
    *("uniform_random", "uniform_random_batch_size_like", "gaussian_random", "gaussian_random_batch_size_like"),
    *("truncated_gaussian_random", "randint", "randperm", "sampling_id", "dropout"),
}
_SEEDED = {*_ON_GLOBAL_STREAM, "seed", "nce", "sample_logits", "tdm_sampler", "dpsgd"}
_UNPINNABLE = {
    "rpn_target_assign": "use_random",
    "generate_proposal_labels": "use_random",
    "cudnn_lstm": "dropout_prob",
    "pyramid_hash": "drop_out_percent",
}
"""The ops whose draws no seed makes the same on both sides, each with the attribute that turns the draws on."""
RANDOM_OPS = frozenset([*_SEEDED, *_UNPINNABLE])


class Pins:
    """Hands out seeds. The n-th unseeded op of a type gets the same one on both sides."""

    def __init__(self, seed: int, report: Callable[[str, str], None]) -> None:
        self._seed, self._report = seed, report
        self._counts: Counter[str] = Counter()
        self.on_dropout: Callable[[Mapping[str, Any]], None] = lambda attrs: None
        self.other_streams: str | None = None
        """Why even seeded ops draw other numbers than Paddle's CPU kernels, if they do."""
        self.global_stream = False
        """Whether most ops draw in turn from Paddle 2's generator, whose seed fixes them."""

    def changes(self, op_type: str, attrs: Mapping[str, Any]) -> dict[str, Any]:
        """The attributes to set on a random op. One that can't be pinned is reported."""
        changes = self._changes(op_type, attrs)
        if op_type == "dropout" and not self.global_stream:
            self.on_dropout({**attrs, **changes})
        return changes

    def _changes(self, op_type: str, attrs: Mapping[str, Any]) -> dict[str, Any]:
        if attrs.get("is_test") or attrs.get("dropout_prob") == 0:
            return {}
        if op_type in _UNPINNABLE:
            if attrs.get(_UNPINNABLE[op_type]):
                self._report(op_type, f"no seed fixes its draws; turn off {_UNPINNABLE[op_type]}")
            return {}
        if self.other_streams:
            self._report(op_type, self.other_streams)
        if self.global_stream and op_type in _ON_GLOBAL_STREAM:
            return {}
        if attrs.get("fix_seed" if op_type == "dropout" else "seed"):
            return {}
        self._counts[op_type] += 1
        seed = random.Random(f"{self._seed} {op_type} {self._counts[op_type]}").getrandbits(30) + 1
        return {"seed": seed, "fix_seed": True} if op_type == "dropout" else {"seed": seed}


def seed_python(seed: int, when_imported: Callable[..., None]) -> None:
    """Seed `random` and NumPy, also where a script asks them for a fresh seed from the system."""
    fresh = random.Random(seed)

    def fixed(original: Callable[..., Any], keyword: str) -> Callable[..., Any]:
        def call(given: Any = None, *args: Any, **kwargs: Any) -> Any:
            given = kwargs.pop(keyword, given)
            return original(fresh.getrandbits(31) if given is None else given, *args, **kwargs)

        return call

    def seed_numpy(module: Any) -> None:
        module.seed(seed)
        for name in ("seed", "default_rng"):
            if hasattr(module, name):
                setattr(module, name, fixed(getattr(module, name), "seed"))

    random.seed(seed)
    random.seed = fixed(random.seed, "a")
    if hasattr(os, "register_at_fork"):  # Python reseeds `random` in a forked child, such as a reader's.
        os.register_at_fork(after_in_child=lambda: random.seed(seed))
    when_imported("numpy.random", seed_numpy)
