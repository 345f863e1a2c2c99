"""Store the slots, attributes and gradients of Paddle 1.8.5's ops. Run it on that Paddle."""

import contextlib
import gzip
import json
import os

from paddle.fluid import core, framework

SKIPPED = ("op_role", "op_role_var", "op_namescope", "op_callstack", "op_device")
SAMPLES = {0: 1, 1: 1.0, 2: "a", 3: [1], 4: [1.0], 5: ["a"], 6: True, 7: [True], 9: 1, 11: [1]}


def blank(proto):
    program = core.ProgramDesc()
    op = program.block(0).append_op()
    op.set_type(proto.type)
    for slots, bind in ((proto.inputs, op.set_input), (proto.outputs, op.set_output)):
        for slot in slots:
            program.block(0).var(slot.name.encode())
            bind(slot.name, [slot.name])
    return program, op


def schema(proto, with_gradient):
    attrs = [attr for attr in proto.attrs if attr.name not in SKIPPED]
    defaults = {}
    program, op = blank(proto)
    for attr in attrs:  # Paddle fills defaults in order, and stops at an attribute that has none.
        with contextlib.suppress(core.EnforceNotMet):
            op.check_attrs()
        if op.has_attr(attr.name):
            defaults[attr.name] = op.attr(attr.name)
        elif attr.type in SAMPLES:
            op._set_attr(attr.name, SAMPLES[attr.type])
    gradient = None
    if not with_gradient:
        gradient = {}
    elif core.has_non_empty_grad_op_maker(proto.type) and all(attr.type in SAMPLES for attr in attrs):
        try:
            grads = core.get_grad_op_desc(op, set(), [])[0]
            gradient = {
                "reads": sorted({name for g in grads for name in g.input_arg_names() if "@" not in name}),
                "writes": sorted({name[:-5] for g in grads for name in g.output_arg_names() if name[-5:] == "@GRAD"}),
            }
        except Exception:
            gradient = {}
    del program
    return {
        "inputs": {slot.name: [slot.duplicable, slot.dispensable] for slot in proto.inputs},
        "outputs": {slot.name: [slot.duplicable, slot.dispensable] for slot in proto.outputs},
        "types": {attr.name: attr.type for attr in attrs},
        "defaults": defaults,
        "gradient": gradient,
    }


def guarded(proto):
    """A few gradient makers crash on a bare op, so each is tried in a child first."""
    child = os.fork()
    if not child:
        os.close(2)
        schema(proto, True)
        os._exit(0)
    return schema(proto, os.waitpid(child, 0)[1] == 0)


if __name__ == "__main__":
    schemas = {proto.type: guarded(proto) for proto in framework.get_all_op_protos()}
    with gzip.GzipFile(os.path.join(os.path.dirname(__file__), "recordings", "schemas.json.gz"), "wb", mtime=0) as file:
        file.write(json.dumps(schemas, sort_keys=False).encode())
