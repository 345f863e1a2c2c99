"""Loops, branches, recurrences and tensor arrays, with their gradients."""

import numpy as np
from casebook import Case, Lod, Scenario, floats


def draw(*shape):
    return np.random.uniform(-1, 1, shape).astype("float32")


def source(fluid, name, shape, lod_level=0):
    variable = fluid.data(name, shape, lod_level=lod_level)
    variable.stop_gradient = False
    return variable


def trained(fluid, out, feeds, **extra):
    """The output, its LoD and the gradient of `x` over a step of SGD on each feed."""
    fluid.optimizer.SGD(0.5).minimize(fluid.layers.mean(fluid.layers.square(out)))
    executor, found = fluid.Executor(fluid.CPUPlace()), {}
    executor.run(fluid.default_startup_program())
    fetches = dict(extra, out=out, gradient="x@GRAD")
    for step, feed in enumerate(feeds):
        for key, value in zip(fetches, executor.run(feed=feed, fetch_list=list(fetches.values()), return_numpy=False)):
            found[f"{key} {step}"], found[f"{key} lod {step}"] = value, str(value.lod())
    return found


def while_with_arrays(fluid):
    layers = fluid.layers
    i, count = layers.zeros([1], "int64"), layers.fill_constant([1], "int64", 3)
    array, more = layers.array_write(source(fluid, "x", [2, 3]), i), layers.less_than(i, count)
    with layers.While(more).block():
        following = layers.fc(layers.array_read(array, i), 3, act="tanh")
        layers.array_write(following, layers.increment(i), array)
        layers.less_than(i, count, cond=more)
    joined, sizes = layers.tensor_array_to_tensor(array, axis=1)
    out = layers.array_read(array, count)
    return trained(fluid, out, [{"x": draw(2, 3)}] * 2, joined=joined, sizes=sizes, length=layers.array_length(array))


def branches(fluid):
    layers, x, index = fluid.layers, source(fluid, "x", [2, 3]), fluid.data("index", [1], "int32")
    out = layers.switch_case(index, {0: lambda: layers.tanh(x), 2: lambda: x * x}, lambda: layers.fc(x, 3))
    rate = layers.create_global_var([1], 0.0, "float32", persistable=True)
    with layers.Switch() as switch:
        with switch.case(layers.less_than(index, layers.fill_constant([1], "int32", 1))):
            layers.assign(layers.fill_constant([1], "float32", 7), rate)
        with switch.default():
            layers.increment(rate)
    feeds = [{"x": draw(2, 3), "index": np.array([k], "int32")} for k in (1, 0, 2)]
    return trained(fluid, layers.fc(out, 2), feeds, rate=rate)


def rows_by_mask(fluid):
    layers, x, mask = fluid.layers, source(fluid, "x", [None, 3]), fluid.data("mask", [None, 1], "bool")
    choice = layers.IfElse(mask)
    with choice.true_block():
        choice.output(layers.fc(choice.input(x), 2))
    with choice.false_block():
        choice.output(layers.fc(choice.input(x), 2, act="sigmoid"))
    return trained(fluid, choice()[0], [{"x": draw(4, 3), "mask": np.array([[True], [False], [False], [True]])}] * 2)


def static_rnn(fluid):
    rnn, x = fluid.layers.StaticRNN(), source(fluid, "x", [4, 2, 3])
    with rnn.step():
        word = rnn.step_input(x)
        state = rnn.memory(shape=[-1, 5], batch_ref=word, init_value=0.1)
        following = fluid.layers.fc([word, state], 5, act="tanh")
        rnn.update_memory(state, following)
        rnn.output(following)
    return trained(fluid, rnn(), [{"x": draw(4, 2, 3)}] * 2)


def dynamic_rnn(fluid, lengths):
    layers, rnn = fluid.layers, fluid.layers.DynamicRNN()
    x, context = source(fluid, "x", [None, 3], len(lengths)), source(fluid, "context", [None, 4])
    with rnn.block():
        word = rnn.step_input(x)
        word = layers.sequence_pool(word, "sum") if len(lengths) > 1 else word
        state = rnn.memory(init=context, need_reorder=True)
        following = layers.fc([word, state, rnn.static_input(context)], 4, act="tanh")
        rnn.update_memory(state, following)
        rnn.output(following)
    words = fluid.create_lod_tensor(draw(sum(lengths[-1]), 3), lengths, fluid.CPUPlace())
    return trained(fluid, rnn(), [{"x": words, "context": draw(len(lengths[0]), 4)}] * 2, boot="context@GRAD")


def python_function(fluid):
    x = source(fluid, "x", [2, 3])
    out = fluid.default_main_program().current_block().create_var(name="cubed", shape=[2, 3], dtype="float32")

    def backward(value, gradient):
        return 3 * np.array(value) ** 2 * np.array(gradient)

    fluid.layers.py_func(lambda value: np.array(value) ** 3, fluid.layers.fc(x, 3), out, backward, out)
    return trained(fluid, out, [{"x": draw(2, 3)}] * 2)


def routed(fluid):
    x, mask = source(fluid, "x", [2, 3]), fluid.data("mask", [1], "int32")
    outputs = [fluid.default_main_program().current_block().create_var(shape=[2, 3], dtype="float32") for _ in "ab"]
    fluid.layers.control_flow.select_output(fluid.layers.fc(x, 3), outputs, mask)
    out = fluid.layers.control_flow.select_input(outputs, mask)
    return trained(fluid, out, [{"x": draw(2, 3), "mask": np.array([k], "int32")} for k in (1, 0)])


ARRAYS = ("while", "write_to_array", "read_from_array", "lod_array_length", "tensor_array_to_tensor")
RANKS = ("lod_rank_table", "max_sequence_len", "lod_tensor_to_array", "array_to_lod_tensor", "shrink_rnn_memory")
MASK = np.array([[False], [True], [False]])
CASES = [
    Scenario(while_with_arrays, covers=ARRAYS),
    Scenario(branches, covers=("conditional_block", "select_input")),
    Scenario(rows_by_mask),
    Scenario(static_rnn, covers=("recurrent", "rnn_memory_helper")),
    Scenario(dynamic_rnn, "flat", covers=(*RANKS, "reorder_lod_tensor_by_rank"), lengths=[[2, 4, 1, 4]]),
    Scenario(dynamic_rnn, "nested", lengths=[[1, 3, 2], [2, 1, 3, 1, 2, 2]]),
    Scenario(python_function, covers=("py_func",)),
    Scenario(routed, covers=("select_output",)),
    Case("split_lod_tensor", "sequences", ("OutTrue", "OutFalse"), (), X=Lod(floats(6, 2), [2, 1, 3]), Mask=MASK),
    *(
        Case(op, "rows", grad_of=(), probe_lod=False, X=MASK, Mask=MASK, InTrue=floats(1, 2), InFalse=floats(2, 2))
        for op in ("merge_lod_tensor", "merge_lod_tensor_infer")
    ),
]
