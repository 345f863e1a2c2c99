"""Write the ops and the departures in compatibility.md from their registers: `python docs/list_ops.py`."""

import gzip
import json
import textwrap
from collections import defaultdict
from pathlib import Path

from fluid_on_torch.core.departures import REGISTER
from fluid_on_torch.core.dialect import DIALECTS
from fluid_on_torch.ops.schema import registry

PAGE = Path(__file__).with_name("compatibility.md")
BEGIN, END = "<!-- Written by list_ops.py. -->\n", "<!-- End of what list_ops.py writes. -->\n"
PADDLE_OPS = json.loads(gzip.decompress((PAGE.parents[1] / "tests/recordings/schemas.json.gz").read_bytes()))


def area(definition):
    parts = (definition.update_group or definition.kernel).__module__.split(".")
    return {"nn": "neural network", "ctr": "click-through", "optim": "optimizer"}.get(parts[2], parts[2]).replace(
        "_", " "
    )


def section():
    areas = defaultdict(list)
    for name, definition in sorted(registry.all_ops().items()):
        areas[area(definition)].append(f"`{name}`")
    missing = ", ".join(
        f"`{name}`" for name in sorted(PADDLE_OPS) if not registry.is_supported(name) and name not in ("feed", "fetch")
    )
    rows = "".join(f"| {name.capitalize()} | {', '.join(ops)} |\n" for name, ops in sorted(areas.items()))
    absent = textwrap.fill(f"Paddle 1.8.5's CPU build also has these, which raise here: {missing}.", 120)
    return (
        f"{len(registry.all_ops())} op types, those of 2.x among them:\n\n| Area | Ops |\n|---|---|\n{rows}\n{absent}\n"
    )


def departure_tables():
    text = ""
    for is_followed, title, ours in ((True, "Followed", "With the switch"), (False, "Corrected", "Here")):
        text += f"### {title}\n\n| Row | When | In Paddle | {ours} | Why |\n|---|---|---|---|---|\n"
        for name, row in REGISTER.items():
            if row.is_followed == is_followed:
                releases = [dialect.name for dialect in DIALECTS.values() if not row.only or getattr(dialect, row.only)]
                only = f" ({', '.join(releases)})" if row.only else ""
                text += f"| `{name}`{only} | {row.condition} | {row.paddle} | {row.true} | {row.why} |\n"
        text += "\n"
    return text


def updated(page):
    begin, end = "<!-- Written by list_ops.py, from core/departures.py. -->\n", "<!-- End of the departures. -->\n"
    page = page[: page.index(begin)] + begin + departure_tables() + page[page.index(end) :]
    return page[: page.index(BEGIN)] + BEGIN + section() + page[page.index(END) :]


if __name__ == "__main__":
    PAGE.write_text(updated(PAGE.read_text(encoding="utf-8")), encoding="utf-8")
