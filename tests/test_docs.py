"""The manual's generated part is current, and its links lead somewhere."""

import re
import runpy
from pathlib import Path

ROOT = Path(__file__).parents[1]


def test_the_list_of_ops_is_current():
    writer = runpy.run_path(str(ROOT / "docs" / "list_ops.py"))
    page = writer["PAGE"].read_text(encoding="utf-8")
    assert writer["updated"](page) == page, "run `python docs/list_ops.py`"


def test_links_lead_to_files_and_headings():
    broken = []
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for name, anchor in re.findall(r"\]\((?!http)([\w./-]*)#?([\w-]*)\)", page.read_text(encoding="utf-8")):
            target = page.parent / name if name else page
            text = target.read_text(encoding="utf-8") if target.is_file() else ""
            headings = {re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in re.findall(r"(?m)^#+ (.*)", text)}
            if not target.exists() or (anchor and anchor not in headings):
                broken.append(f"{page.name}: {name}#{anchor}")
    assert not broken
