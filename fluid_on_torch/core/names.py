"""Names of variables, which scripts give as text or as bytes."""

from __future__ import annotations


def as_text(name: str | bytes) -> str:
    """Paddle takes names as bytes too."""
    return name.decode() if isinstance(name, bytes) else name
