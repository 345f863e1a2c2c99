"""A comparison as one HTML page, with inline SVG and no scripts."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from html import escape
from pathlib import Path
from typing import TYPE_CHECKING

from fluid_on_torch.compare.distance import ratio
from fluid_on_torch.compare.envelope import smoothed, window
from fluid_on_torch.compare.recording import PathLike, Recording

if TYPE_CHECKING:
    from fluid_on_torch.compare.comparison import Comparison, Point, Series

_WIDTH, _HEIGHT, _LEFT, _RIGHT, _TOP, _BOTTOM = 520, 250, 62, 14, 12, 38
_MOST_SERIES, _MOST_POINTS, _MOST_DOTS = 24, 1000, 40
_FEWEST_TO_SMOOTH = 100
_STYLE = """
:root { color-scheme: light dark; --ink: #1f2328; --faint: #656d76; --rule: #d8dee4; --panel: #f6f8fa;
  --baseline: #0969da; --run: #e16f24; --difference: #8250df; --allowed: #656d76; --bad: #cf222e; --good: #1a7f37 }
@media (prefers-color-scheme: dark) { :root { --ink: #e6edf3; --faint: #9198a1; --rule: #30363d; --panel: #1b2028;
  --baseline: #58a6ff; --difference: #bc8cff; --allowed: #9198a1; --bad: #ff7b72; --good: #3fb950 } }
body { font: 15px/1.5 system-ui, sans-serif; color: var(--ink); max-width: 1080px; margin: 2em auto; padding: 0 1em }
h1 { font-size: 1.6em; margin-bottom: .2em } h2 { font-size: 1.1em; margin: 1.6em 0 .4em }
.bad { color: var(--bad) } .good { color: var(--good) } small { color: var(--faint); font-weight: normal }
pre { background: var(--panel); padding: .8em 1em; border-radius: 6px; white-space: pre-wrap; margin: 0 }
table { border-collapse: collapse; margin-top: 1em } th { color: var(--faint); font-weight: normal }
th, td { text-align: left; padding: .25em 2em .25em 0; border-bottom: 1px solid var(--rule) }
.charts { display: grid; grid-template-columns: repeat(auto-fit, minmax(min(400px, 100%), 1fr)); gap: 1em }
figure { margin: 0 } figcaption { font-size: .9em } figcaption span { margin-left: 1em }
svg text { font-size: 12px; fill: var(--faint) } svg line { stroke: var(--rule) }
svg line.parted { stroke: var(--bad); stroke-dasharray: 3 3 }
svg path { fill: none; stroke: currentColor; stroke-width: 1.6; stroke-linejoin: round } circle { fill: currentColor }
.baseline { color: var(--baseline) } .run { color: var(--run) } .difference { color: var(--difference) }
.allowed { color: var(--allowed) } .allowed path { stroke-dasharray: 6 4 } .baseline path { stroke-width: 4 }
.envelope { color: var(--baseline); opacity: .3 } .envelope path { fill: currentColor; stroke: none }
"""

Curve = list[tuple[int, float]]


def write_page(result: Comparison, path: PathLike) -> None:
    """Write the verdict, the cause, and for each value its curves and their difference."""
    body = [f'<h1 class="{"good" if result.passed else "bad"}">{escape(result.headline)}</h1>']
    body += [f"<p>{escape(line)}</p>" for line in [*result.findings(), *(f"Note: {note}." for note in result.notes)]]
    body += ["<table><tr><th></th><th>Ran on</th><th>Command</th><th>Steps</th></tr>"]
    body += [_row("Baseline", result.baseline), _row("Run", result.run), "</table>"]
    allowed = f"{result.atol:g} + {result.rtol:g} |baseline|"
    if runs := result.baseline.envelope:
        allowed += f" + the envelope of {runs} runs that differ only by rounding"
    body += [f"<p><small>Allowed: |run &minus; baseline| &le; {allowed}</small></p>"]
    body += [f"<p><small>Not compared: {escape(text)}.</small></p>" for text in result.not_compared]
    if lines := result.cause_lines():
        body.append(f"<h2>{escape(lines[0])}</h2>")
        body += ["<pre>" + escape("\n".join(lines[1:])) + "</pre>"] if lines[1:] else []
    ordered = sorted(result.series, key=lambda series: series.first_parted is None)
    body += [_section(series) for series in ordered[:_MOST_SERIES]]
    if len(ordered) > _MOST_SERIES:
        body.append(f"<p>{len(ordered) - _MOST_SERIES} more values are not drawn.</p>")
    head = '<meta charset="utf-8"><meta name="viewport" content="width=device-width">'
    head += f"<title>{escape(result.headline)}</title><style>{_STYLE}</style>"
    page = ["<!doctype html>", f'<html lang="en"><head>{head}</head><body>', *body, "</body></html>\n"]
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text("\n".join(page), "utf-8")


def _row(label: str, recording: Recording) -> str:
    engine = recording.engine + (f", Python {recording.python}" if recording.python else "")
    cells = (label, engine, " ".join(recording.command), str(len(recording.steps)))
    return "<tr>" + "".join(f"<td>{escape(cell)}</td>" for cell in cells) + "</tr>"


def _thinned(points: list[Point]) -> list[Point]:
    """Of a long run, the worst point in each stretch."""
    size = math.ceil(len(points) / _MOST_POINTS)
    return [
        max(
            points[start : start + size], key=lambda x: ratio(x.distance.error, x.distance.allowed) if x.distance else 0
        )
        for start in range(0, len(points), size)
    ]


def _section(series: Series) -> str:
    points, first = _thinned(series.points), series.first_parted
    reached = [(point.step, point.actual or 0.0, point.distance) for point in points if point.distance]
    values = {"baseline": [(x.step, x.expected) for x in points], "run": [(step, x) for step, x, _ in reached]}
    errors = {
        "allowed": [(step, distance.allowed) for step, _, distance in reached],
        "difference": [(step, distance.error) for step, _, distance in reached],
    }
    steps, parted = (series.points[0].step, series.points[-1].step), first[0] if first else None
    verdict = f"parts at step {parted}" if first else "matches" if len(reached) == len(points) else "ends early"
    return (
        f"<h2>{escape(series.name)} <small>{escape(series.at)}</small> "
        f'<span class="{"good" if verdict == "matches" else "bad"}">{verdict}</span></h2><div class="charts">'
        + _chart("Value" if series.is_scalar else "Mean", values, steps, parted, logarithmic=False)
        + _chart("Difference, log scale", errors, steps, parted, logarithmic=True)
        + _smoothed_chart(series, steps, parted)
        + "</div>"
    )


def _smoothed_chart(series: Series, steps: tuple[int, int], parted: int | None) -> str:
    """For a long run, with the envelope's band around the baseline if there is one."""
    points = [point for point in series.points if point.actual is not None]
    if len(points) < _FEWEST_TO_SMOOTH and not any(point.band for point in points):
        return ""
    size, stride = window(len(series.points)), math.ceil(len(points) / _MOST_POINTS)
    expected, actual = smoothed([x.expected for x in points], size), smoothed([x.actual or 0 for x in points], size)
    rows = list(zip(points, expected, actual))[::stride]
    edges = [[(x.step, mean + side * x.band) for x, mean, _ in rows if x.band is not None] for side in (1, -1)]
    curves = {"envelope": edges[0] + edges[1][::-1]} if edges[0] else {}
    curves |= {"baseline": [(x.step, mean) for x, mean, _ in rows], "run": [(x.step, mean) for x, _, mean in rows]}
    return _chart(f"Mean of {size} steps", curves, steps, parted, logarithmic=False)


def _ticks(low: float, high: float, whole: bool) -> list[float]:
    """About five round numbers between two bounds."""
    power = 10.0 ** math.floor(math.log10((high - low) / 5))
    step = next(size * power for size in (1, 2, 5, 10) if size * power >= (high - low) / 6)
    step = max(step, 1) if whole else step
    return [index * step for index in range(math.ceil(low / step), math.floor(high / step) + 1)]


def _span(values: Sequence[float], margin: float) -> tuple[float, float]:
    low, high = min(values, default=0.0), max(values, default=1.0)
    room = (high - low) * margin if high - low > 1e-9 * abs(high) else abs(high) / 10 or 1.0
    return low - room, high + room


def _chart(title: str, curves: dict[str, Curve], steps: tuple[int, int], parted: int | None, logarithmic: bool) -> str:
    finite = [value for curve in curves.values() for _, value in curve if abs(value) < 1e300]
    if logarithmic:  # No difference at all lies on the bottom line, which is marked 0.
        powers = [math.log10(value) for value in finite if value > 0] or [0.0]
        low, high = math.floor(min(powers)) - 1.0, math.ceil(max(powers)) + 0.1
        curves = {name: [(i, math.log10(x) if x else low) for i, x in curve] for name, curve in curves.items()}
        labels = {tick: f"1e{tick:.0f}" for tick in _ticks(low + 0.9, high, whole=True)} | {low: "0"}
    else:
        low, high = _span(finite, 0.05)
        labels = {tick: f"{tick:.6g}" for tick in _ticks(low, high, whole=False)}
    start, end = _span(steps, 0.02) if steps[0] < steps[1] else (steps[0] - 0.5, steps[0] + 0.5)

    def x(step: float) -> float:
        return round(_LEFT + (step - start) / (end - start) * (_WIDTH - _LEFT - _RIGHT), 1)

    def y(value: float) -> float:
        return round(_TOP + (high - value) / (high - low) * (_HEIGHT - _TOP - _BOTTOM), 1)

    parts = [f'<text x="{x((start + end) / 2)}" y="{_HEIGHT - 4}" text-anchor="middle">step</text>']
    for tick, label in labels.items():
        parts.append(f'<line x1="{_LEFT}" x2="{_WIDTH - _RIGHT}" y1="{y(tick)}" y2="{y(tick)}"/>')
        parts.append(f'<text x="{_LEFT - 6}" y="{y(tick) + 4}" text-anchor="end">{label}</text>')
    for tick in _ticks(start, end, whole=True):
        parts.append(f'<text x="{x(tick)}" y="{y(low) + 17}" text-anchor="middle">{tick:.0f}</text>')
    if parted is not None:
        parts.append(f'<line class="parted" x1="{x(parted)}" x2="{x(parted)}" y1="{_TOP}" y2="{y(low)}"/>')
    parts += [f'<g class="{name}">{_curve(curve, x, y, name)}</g>' for name, curve in curves.items()]
    legend = "".join(f'<span class="{name}">&#9679; {name}</span>' for name in curves)
    return (
        f"<figure><figcaption>{title}{legend}</figcaption>"
        f'<svg viewBox="0 0 {_WIDTH} {_HEIGHT}" role="img" aria-label="{title}">{"".join(parts)}</svg></figure>'
    )


def _curve(curve: Curve, x: Callable[[float], float], y: Callable[[float], float], name: str) -> str:
    """A line that breaks where a value is not finite, with dots if there are few."""
    path, dots, pen = [], [], "M"
    for step, value in curve:
        if abs(value) < 1e300:
            path.append(f"{pen}{x(step)} {y(value)}")
            dots.append(f'<circle cx="{x(step)}" cy="{y(value)}" r="{4 if name == "baseline" else 2.2}"/>')
        pen = "L" if abs(value) < 1e300 else "M"
    has_dots = len(dots) <= (1 if name in ("allowed", "envelope") else _MOST_DOTS)
    return f'<path d="{"".join(path)}"/>' + ("".join(dots) if has_dots else "")
