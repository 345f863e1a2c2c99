"""Cases that run alike on real Paddle, which records them, and here, where tests hold us to the recordings.

This file and those in cases/ run on Python 3.7 too. Each file in cases/ has a list CASES, of:

- `Case("pool2d", "label", X=floats(2, 3, 5, 5), ksize=[2, 2], ...)`: one op, with its slots and attributes. Its
  outputs, their LoD, and the gradients of its floating inputs are recorded.
- `Scenario(function)`: `function(fluid)` builds and runs anything, and returns a dict of arrays, lists or strings.
"""

import gzip
import importlib
import json
import zlib
from pathlib import Path

import numpy as np

HERE = Path(__file__).parent
FAMILIES = sorted(path.stem for path in (HERE / "cases").glob("[a-z]*.py"))


class Draw:
    """An input drawn from the case's own seed, so that it needn't be stored."""

    def __init__(self, make, *key):
        self.make, self.key = make, key

    def __repr__(self):
        return repr(self.key)


def floats(*shape, low=-1.0, high=1.0, dtype="float32"):
    return Draw(lambda rng: rng.uniform(low, high, shape).astype(dtype), shape, low, high, dtype)


def ints(high, *shape, low=0, dtype="int64"):
    return Draw(lambda rng: rng.randint(low, high, shape).astype(dtype), shape, low, high, dtype)


class Lod:
    """An input with sequence lengths: `Lod(floats(5, 2), [2, 3])`, outermost level first."""

    def __init__(self, data, *lengths):
        self.data, self.lengths = data, [list(level) for level in lengths]

    def __repr__(self):
        return repr((_key(self.data), self.lengths))


def _key(value):
    if isinstance(value, np.ndarray):
        return (value.dtype.name, value.shape, zlib.crc32(np.round(value.astype("float64"), 3).tobytes()))
    return [_key(item) for item in value] if isinstance(value, (list, tuple)) else value


def _is_input(value):
    return isinstance(value[0] if isinstance(value, list) and value else value, (Draw, Lod, np.ndarray))


def load_fluid(api):
    return importlib.import_module("paddle.base" if api == "2.6" else "paddle.fluid")


class Scenario:
    """`api` is the Paddle that records it. A scenario for 2.6 gets `paddle.base`."""

    def __init__(self, function, label="", rtol=1e-4, atol=1e-5, api="1.8", covers=(), **arguments):
        self.function, self.arguments, self.api = function, arguments, api
        self.name, self.tolerance = function.__name__ + (label and "-" + label), {"rtol": rtol, "atol": atol}
        self.covers = covers  # The op types that it is the test of.
        self.stamp = zlib.crc32(repr(sorted((key, _key(value)) for key, value in arguments.items())).encode())

    def run(self, fluid):
        np.random.seed(7)
        main, startup = fluid.Program(), fluid.Program()
        main.random_seed = startup.random_seed = 7
        with fluid.program_guard(main, startup), fluid.unique_name.guard(), fluid.scope_guard(fluid.core.Scope()):
            return {key: np.array(value) for key, value in self.function(fluid, **self.arguments).items()}


class Case:
    """`outputs` are the slots to compare: a name, a tuple, or a dict of list outputs' lengths (None if single).

    Gradients flow from the first of them, or from those in `grad_of`; `grad_of=()` records none. Unless the case has
    a LoD or `probe_lod` is off, it is run again with one on its first input, to see which outputs take it over.
    """

    def __init__(
        self, op, label, outputs="Out", grad_of=None, probe_lod=True, rtol=1e-4, atol=1e-5, api="1.8", **arguments
    ):
        self.op, self.name, self.api, self.covers = op, op + "-" + label, api, (op,)
        self.tolerance = {"rtol": rtol, "atol": atol}
        self.outputs = outputs if isinstance(outputs, dict) else dict.fromkeys(np.atleast_1d(outputs).tolist())
        self.grad_of = list(self.outputs)[:1] if grad_of is None else np.atleast_1d(grad_of).tolist()
        self.slots = {key: value for key, value in arguments.items() if _is_input(value)}
        self.attrs = {key.rstrip("_"): value for key, value in arguments.items() if key not in self.slots}
        self.probe_lod = probe_lod and api == "1.8"
        self.stamp = zlib.crc32(repr([(key, _key(value)) for key, value in sorted(arguments.items())]).encode())

    def inputs(self):
        """Each slot's (variable name, array, sequence lengths)."""
        rng, found = np.random.RandomState(zlib.crc32(self.name.encode())), {}
        for slot, given in self.slots.items():
            for index, item in enumerate(given if isinstance(given, list) else [given]):
                data, lengths = (item.data, item.lengths) if isinstance(item, Lod) else (item, [])
                array = data.make(rng) if isinstance(data, Draw) else data
                found.setdefault(slot, []).append((f"{slot}{index}", array, lengths))
        return found

    def output_names(self, fluid):
        declared = fluid.framework.OpProtoHolder.instance().get_op_proto(self.op).outputs
        counts = dict({slot.name: None for slot in declared if not slot.dispensable}, **self.outputs)
        return {slot: [f"{slot}_{index}" for index in range(count or 1)] for slot, count in counts.items()}

    def build(self, fluid, inputs):
        block, feed, slots = fluid.Program().global_block(), {}, {}
        for slot, items in inputs.items():
            for name, array, lengths in items:
                variable = block.create_var(name=name, shape=array.shape, dtype=array.dtype, lod_level=len(lengths))
                variable.stop_gradient = False
                slots.setdefault(slot, []).append(variable)
                feed[name] = fluid.LoDTensor()
                feed[name].set(array, fluid.CPUPlace())
                feed[name].set_recursive_sequence_lengths(lengths)
        outputs = {slot: [block.create_var(name=n) for n in names] for slot, names in self.output_names(fluid).items()}
        block.append_op(type=self.op, inputs=slots, outputs=outputs, attrs=dict(self.attrs))
        return block, feed, [variable for slot in self.outputs for variable in outputs[slot]]

    def run(self, fluid):
        def fetch(block, feed, variables):
            executor = fluid.Executor(fluid.CPUPlace())
            return executor.run(block.program, feed, variables, scope=fluid.core.Scope(), return_numpy=False)

        inputs, results = self.inputs(), {}
        block, feed, outputs = self.build(fluid, inputs)
        for variable, tensor in zip(outputs, fetch(block, feed, outputs)):
            results[variable.name] = np.array(tensor)
            results[variable.name + " lod"] = np.array(str(tensor.lod()))
        targets = [
            v for v in outputs if v.name.rpartition("_")[0] in self.grad_of and results[v.name].dtype.kind == "f"
        ]
        sources = [block.var(n) for items in inputs.values() for n, array, _ in items if array.dtype.kind == "f"]
        if targets and sources and fluid.core.has_non_empty_grad_op_maker(self.op):
            weights, rng = [], np.random.RandomState(1)
            for target in targets:
                value = results[target.name]
                target.desc.set_dtype(fluid.framework.convert_np_dtype_to_dtype_(value.dtype))
                weights.append(block.create_var(name=target.name + "_weight", shape=target.shape, dtype=value.dtype))
                feed[weights[-1].name] = tensor = fluid.LoDTensor()
                tensor.set(np.array(rng.uniform(-1, 1, value.shape), value.dtype), fluid.CPUPlace())
                tensor.set_lod(json.loads(str(results[target.name + " lod"])))
            with fluid.program_guard(block.program):
                found = [
                    pair for pair in zip(sources, fluid.gradients(targets, sources, weights)) if pair[1] is not None
                ]
            for (source, _), tensor in zip(found, fetch(block, feed, [gradient for _, gradient in found])):
                results[source.name + " grad"] = np.array(tensor)
        if self.probe_lod and inputs and not any(item[2] for items in inputs.values() for item in items):
            first = next(iter(inputs.values()))
            first[0] = (first[0][0], first[0][1], [[len(first[0][1])]])
            block, feed, outputs = self.build(fluid, inputs)
            results["outputs that take a LoD"] = np.array([bool(t.lod()) for t in fetch(block, feed, outputs)])
        return results


def cases_of(family):
    return importlib.import_module("cases." + family).CASES


def recording_path(family, api):
    return HERE / "recordings" / (family + ("" if api == "1.8" else "-" + api) + ".json.gz")


def write_recording(path, recorded):
    """Store {case: (stamp, {key: array})} as compressed JSON, with floats cut to the digits that they have."""

    def encode(array):
        digits = {"float16": "%.4g", "float32": "%.7g", "float64": "%.13g"}.get(array.dtype.name)
        flat = [float(digits % x) for x in array.ravel()] if digits else array.ravel().tolist()
        return [array.dtype.str, list(array.shape), flat]

    plain = {name: [stamp, {k: encode(v) for k, v in values.items()}] for name, (stamp, values) in recorded.items()}
    with gzip.GzipFile(str(path), "wb", mtime=0) as file:
        file.write(json.dumps(plain, separators=(",", ":"), sort_keys=True).encode())


def read_recording(path):
    plain = json.loads(gzip.decompress(path.read_bytes())) if path.exists() else {}
    return {
        name: (stamp, {key: np.array(flat, dtype).reshape(shape) for key, (dtype, shape, flat) in values.items()})
        for name, (stamp, values) in plain.items()
    }
