"""What a baseline's JSON must hold, so that a damaged one is refused when it is read, with the place of the damage."""

from __future__ import annotations

import math
from typing import Any

_NUMBER = object()
"""A number, or the text that stands for one that JSON lacks."""
_NOT_FINITE = ("nan", "inf", "-inf")
_TEXT_OR_NONE = (str, type(None))
_COUNT_OR_NONE = (int, type(None))

# A form is a type, `_NUMBER`, a list with its items' form, or a dict of forms. A key that ends in `?` may be left out,
# and keys that aren't listed are let through.
_SUMMARY: dict[str, Any] = {"name": str, "shape": [int], "nan?": int}
_NAMELESS = {"shape": [int]}
_WHOLE = {"values": [_NUMBER]}
_SKETCHED = {"mean": _NUMBER, "rms": _NUMBER, "peak": _NUMBER, "sketch": [_NUMBER]}
_READ = _SUMMARY | {"kind": str}
_BASELINE = {
    "engine": str,
    "python": _TEXT_OR_NONE,
    "api": _TEXT_OR_NONE,
    "command": [str],
    "seed": int,
    "stopped": bool,
    "exit_status": int,
    "deep_steps": int,
    "notes": [str],
    "global_stream?": bool,
    "is_plain?": bool,
    "envelope?": int,
    "updates?": [
        {"step": _COUNT_OR_NONE, "loss": _COUNT_OR_NONE, "rate?": _NUMBER, "rates?": [float], "dropout?": [[_NUMBER]]}
    ],
    "weights?": [{"name": str, "initial": _NAMELESS, "final?": _NAMELESS, "drift?": float, "size_drift?": float}],
    "steps": [{"values": [_SUMMARY | {"drift?": _NUMBER, "trend?": _NUMBER}], "at?": str, "feeds?": [_SUMMARY]}],
    "sites": [{"op": str, "attrs": dict, "lines?": [str], "code?": str}],
    "details": [_READ | {"step": int, "site": int, "changes?": _NUMBER, "parents?": [int], "reads?": [_READ]}],
}


def _check(value: Any, form: Any, place: str) -> None:
    if form is _NUMBER:
        fits = isinstance(value, float) or value in _NOT_FINITE or (isinstance(value, int) and abs(value) < 2**1000)
    else:
        fits = isinstance(value, type(form) if isinstance(form, (list, dict)) else form)
    if not fits:
        raise ValueError(f"{place} is {value!r:.40}")
    if isinstance(form, list):
        for index, item in enumerate(value):
            _check(item, form[0], f"{place}[{index}]")
    elif isinstance(form, dict):
        for key, inner in form.items():
            if (name := key.removesuffix("?")) in value:
                _check(value[name], inner, f"{place}.{name}".lstrip("."))
            elif name == key:
                raise ValueError(f"{place or 'it'} has no {name}")
        if "shape" in form:
            _check_numbers(value, place)


def _check_numbers(summary: dict[str, Any], place: str) -> None:
    _check(summary, _WHOLE if "values" in summary else _SKETCHED, place)
    if "values" in summary and len(summary["values"]) != math.prod(summary["shape"]):
        raise ValueError(
            f"{summary.get('name', place)} has {len(summary['values'])} values and the shape {summary['shape']}"
        )
    if "values" not in summary and (math.prod(summary["shape"]) <= 8 or len(summary["sketch"]) != 3):
        raise ValueError(f"{place} has the shape {summary['shape']}, {len(summary['sketch'])} sketches and no values")
    if "crc" in summary and not all(math.isfinite(float(number)) for number in summary.get("values", ())):
        raise ValueError(f"{place} holds integers that are not finite")


def check_baseline(stored: dict[str, Any]) -> None:
    """Raise ValueError, naming the first place in which `stored` is not as `Recording.save` writes it."""
    _check(stored, _BASELINE, "")
    for index, detail in enumerate(stored["details"]):
        if not 0 <= detail["site"] < len(stored["sites"]):
            raise ValueError(f"details[{index}].site is {detail['site']}, and there are {len(stored['sites'])} sites")
