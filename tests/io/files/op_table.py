"""Writes the package's table of Paddle 1.8.5's ops from the recorded schemas."""

import gzip
import json
from pathlib import Path

TESTS = Path(__file__).parents[2]
TABLE = TESTS.parent / "fluid_on_torch" / "io" / "files" / "paddle_1_8_ops.txt"


def table_text():
    lines = []
    for name, op in sorted(
        json.loads(gzip.decompress((TESTS / "recordings" / "schemas.json.gz").read_bytes())).items()
    ):
        typed = [f"{key}:{kind}{'' if key in op['defaults'] else '!'}" for key, kind in op["types"].items()]
        lines.append(" ".join([name, *op["inputs"], *typed]) + "\n")
    return "".join(lines)


if __name__ == "__main__":
    TABLE.write_text(table_text(), encoding="utf-8")
