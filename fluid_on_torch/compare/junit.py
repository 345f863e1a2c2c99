"""A comparison as JUnit XML, which CI services show."""

from __future__ import annotations

import re
from pathlib import Path
from typing import TYPE_CHECKING
from xml.etree import ElementTree

from fluid_on_torch.compare.recording import PathLike

if TYPE_CHECKING:
    from fluid_on_torch.compare.comparison import Comparison

_NOT_XML = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
"""XML 1.0 has no way to write these, and ElementTree passes them on."""


def write_junit(result: Comparison, path: PathLike) -> None:
    """One test case for the run's length, and one for each value."""
    name = (result.run.command or result.baseline.command or ["run"])[0]
    cases = [("the run has the baseline's steps", " ".join(result.faults))]
    cases += [("the weights at the end", " ".join(result.weight_faults))] * bool(result.weights)
    for series in result.series:
        first = series.first_parted
        cases.append((series.title, f"step {first[0]}: {series.name} {first[1].text}" if first else ""))
    counts = {"tests": str(len(cases)), "failures": str(sum(bool(fault) for _, fault in cases)), "errors": "0"}
    root = ElementTree.Element("testsuites", counts)
    suite = ElementTree.SubElement(root, "testsuite", counts, name=f"fluid-on-torch compare {name}")
    for title, fault in cases:
        case = ElementTree.SubElement(suite, "testcase", classname=name, name=title)
        if fault:
            ElementTree.SubElement(case, "failure", message=fault).text = str(result)
    ElementTree.indent(root)
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    text = _NOT_XML.sub(lambda found: ascii(found[0])[1:-1], ElementTree.tostring(root, encoding="unicode"))
    Path(path).write_text(f"<?xml version='1.0' encoding='utf-8'?>\n{text}", encoding="utf-8")
