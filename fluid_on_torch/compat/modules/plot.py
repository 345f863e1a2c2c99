"""`paddle.utils.plot`: curves that are redrawn as training goes on."""

from __future__ import annotations

import os
from typing import Any


class PlotData:
    """The points of one curve."""

    def __init__(self) -> None:
        self.reset()

    def append(self, step: Any, value: Any) -> None:
        """Add a point."""
        self.step += [step]
        self.value += [value]

    def reset(self) -> None:
        """Forget every point."""
        self.step: list[Any] = []
        self.value: list[Any] = []


class Ploter:
    """One curve per title. Nothing is drawn if `DISABLE_PLOT` is `True` in the environment."""

    def __init__(self, *args: str) -> None:
        self.__plot_data__ = {title: PlotData() for title in args}

    def append(self, title: str, step: Any, value: Any) -> None:
        """Add a point to the curve named `title`."""
        if title not in self.__plot_data__:
            raise AssertionError(f"Ploter.append: title must be one of {list(self.__plot_data__)}, got {title!r}")
        self.__plot_data__[title].append(step, value)

    def plot(self, path: str | None = None) -> None:
        """Draw the curves into the file at `path`, or else in place of a notebook cell's output."""
        if os.environ.get("DISABLE_PLOT") == "True":
            return
        from matplotlib import pyplot

        figure, axes = pyplot.subplots()
        pyplot.close(figure)  # Otherwise a notebook shows it once more when the cell ends.
        for title, curve in self.__plot_data__.items():
            if curve.step:
                axes.plot(curve.step, curve.value, label=title)
        if axes.lines:
            axes.legend(loc="upper left")
        if path is not None:
            figure.savefig(path)
            return
        try:
            from IPython import display
        except ImportError:  # Then this is no notebook, and there is no cell to draw in.
            return
        display.clear_output(wait=True)
        display.display(figure)

    def reset(self) -> None:
        """Empty every curve."""
        for curve in self.__plot_data__.values():
            curve.reset()
