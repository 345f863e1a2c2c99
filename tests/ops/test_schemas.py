"""The registry against the slots and attributes that Paddle 1.8.5 declares, so that nothing is dropped unseen."""

import ast
import gzip
import json
from collections.abc import Sequence

import casebook
import pytest
from torch import Tensor

from fluid_on_torch.ops.schema import Longs, Ragged, attributes, registry

SCHEMAS = json.loads(gzip.decompress((casebook.HERE / "recordings" / "schemas.json.gz").read_bytes()))
SHARED = sorted(
    name for name, definition in registry.all_ops().items() if name in SCHEMAS and not definition.open_schema
)


@pytest.mark.parametrize("op_type", SHARED)
def test_schema_covers_paddles(op_type):
    ours, theirs = registry.lookup(op_type), SCHEMAS[op_type]
    for side, slots in (("inputs", ours.inputs), ("outputs", ours.all_outputs)):
        assert set(theirs[side]) <= set(slots), side
        assert [name for name, (many, _) in theirs[side].items() if many != slots[name].many] == [], side
    assert [
        name for name, (_, optional) in theirs["outputs"].items() if ours.all_outputs[name].optional > optional
    ] == []
    assert set(theirs["types"]) - {*ours.attributes, *ours.ignore, *ours.only, *attributes.HINTS} == set()
    for name, (_, kind, default) in ours.attributes.items():
        assert kind == theirs["types"].get(name, kind), name
        if name in theirs["defaults"] and default is not None:
            assert default is not registry.REQUIRED, name
            assert attributes.coerce(default, kind) == theirs["defaults"][name], name


def test_every_op_has_a_case():
    """An op that can't be recorded, such as a collective, is listed in COVERS beside the tests that run it."""
    covered = {op for family in casebook.FAMILIES for case in casebook.cases_of(family) for op in case.covers}
    for path in casebook.HERE.rglob("test_*.py"):
        for node in ast.parse(path.read_text(encoding="utf-8")).body:
            if isinstance(node, ast.Assign) and getattr(node.targets[0], "id", "") == "COVERS":
                covered.update(ast.literal_eval(node.value))
    assert sorted(set(registry.all_ops()) - covered) == []


def test_a_schema_comes_from_real_type_hints():
    def kernel(X: Sequence[Ragged], Y: Tensor | None = None, *, axis: Longs | None = None) -> list[Tensor]: ...
    def untyped(X: Tensor, *, axis=0) -> Tensor: ...

    definition = registry.OpDef("trial", kernel)
    assert list(definition.inputs.values()) == [("X", True, False, True), ("Y", False, True, False)]
    assert definition.attributes["axis"].type.name == "LONGS" and definition.outputs["Out"].many
    with pytest.raises(TypeError, match="the attribute axis must be annotated"):
        registry.OpDef("trial", untyped).keywords({})
