"""Names of variables, which scripts give as text or as bytes."""

from __future__ import annotations


def as_text(name: str | bytes) -> str:
    """Paddle takes names as bytes too."""
    return name.decode() if isinstance(name, bytes) else name


GRAD = "@GRAD"


TEMP, ZERO = "@TEMP@", "@ZERO"


EMPTY = "@EMPTY@"
"""Holds the position of an absent variable in a slot."""


def grad_var_name(var_name: str) -> str:
    """The name of a variable's gradient."""
    return var_name + GRAD


NAME_TABLE = "StructuredToParameterName@@"
"""The entry that maps each dotted name to its tensor's own name."""
