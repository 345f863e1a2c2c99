"""The register of the places where Paddle is wrong, and of what we do at each.

We follow Paddle where its result is deterministic and losses depend on it, and correct it where the result is garbage.
Code calls `meet` at the point where a run really reaches a row's condition. `docs/list_ops.py` writes the manual's
tables from the rows.
"""

from __future__ import annotations

import os
import sys
import warnings
from collections.abc import Callable
from types import FrameType
from typing import NamedTuple

from fluid_on_torch.core import dialect
from fluid_on_torch.core.errors import Origin, user_origin

TRUE_RESULTS_VARIABLE = "FLUID_ON_TORCH_TRUE_RESULTS"
ORIGINS = "__op_origins__"
"""The global under which generated code holds, by line number, where the script built each op."""


class PaddleDifferenceWarning(UserWarning):
    """The run has met a place where Paddle is wrong: our result either follows that fault, or differs from Paddle's."""


class Departure(NamedTuple):
    """One row. Each text is a phrase that starts with a capital and has no full stop."""

    is_followed: bool
    condition: str
    paddle: str
    """What Paddle does there."""
    true: str
    """The right result: ours if the row is corrected, and else what the switch gives."""
    why: str
    only: str = ""
    """The row of Dialect that says in which releases the fault exists. By default it does in all."""


def followed(
    condition: str, paddle: str, true: str, why: str = "Trained models depend on it", only: str = ""
) -> Departure:
    return Departure(True, condition, paddle, true, why, only)


def corrected(
    condition: str, paddle: str, true: str, why: str = "Paddle's result is garbage", only: str = ""
) -> Departure:
    return Departure(False, condition, paddle, true, why, only)


REGISTER: dict[str, Departure] = {
    # Gradients of ops
    "group_norm_gradient": followed(
        "`group_norm` has no scale, and its input needs a gradient on a CPU",
        "The gradient lacks the term of the mean",
        "The derivative",
    ),
    "ignored_class_gradient": followed(
        "`softmax_with_cross_entropy` meets its `ignore_index` on a CPU, and that is one of the classes",
        "The row has no loss, but still that class's gradient",
        "The row has no gradient",
        only="has_1_8_faults",
    ),
    "ignored_label_gradient": corrected(
        "`softmax_with_cross_entropy` meets its `ignore_index` on a CPU, and that is no class",
        "The row has a gradient, and another row's is changed",
        "The row has no gradient",
        "Paddle writes outside the row",
        only="has_1_8_faults",
    ),
    "shuffle_channel_gradient": corrected(
        "`shuffle_channel` is differentiated, and `group` is not the root of the number of channels",
        "The gradient is permuted the wrong way",
        "The derivative",
        "It reaches unrelated channels",
        only="has_1_8_faults",
    ),
    "tree_conv_gradient": corrected(
        "`tree_conv` is differentiated",
        "The gradient is not the derivative",
        "The derivative",
        only="has_1_8_faults",
    ),
    "data_norm_in_place": corrected(
        "`data_norm(in_place=True)` has an input that needs a gradient",
        "That gradient is zeros",
        "The derivative",
        only="has_1_8_faults",
    ),
    "lstm_cell_gradient": followed(
        "`dynamic_lstm` or `dynamic_lstmp` trains in float32 on a CPU, with a multiple of 8 cells",
        "No gradient enters the cell, so only the output gate learns",
        "The derivative, as on Paddle's GPU. `FLUID_ON_TORCH_TRUE_LSTM_GRADIENT=1` switches this row alone",
    ),
    # Results of ops
    "reduce_listed_axes": corrected(
        "A reduction's `dim` lists every axis of a tensor that has several, or the tensor has five axes or more",
        "The result is uninitialized memory",
        "The reduction",
        only="has_1_8_faults",
    ),
    "round_half_to_even": followed(
        "`round` meets a half on a CPU",
        "It goes to the even neighbour, except in the elements after the last whole 32 bytes",
        "It goes away from zero",
        "Labels and boxes depend on it",
        only="has_1_8_faults",
    ),
    "strided_slice_backwards": corrected(
        "`strided_slice` has a step below -1",
        "It takes the wrong elements",
        "Python's slice",
        only="has_1_8_faults",
    ),
    "uniform_random_float64": corrected(
        "`uniform_random` is asked for float64",
        "It gives float32",
        "It gives float64",
        "Later ops would refuse the wrong type",
        only="has_1_8_faults",
    ),
    "group_norm_three_axes": corrected(
        "`group_norm` has an input of three axes",
        "The result is zeros",
        "The normalized input",
        only="has_1_8_faults",
    ),
    "deformable_conv_small_batch": corrected(
        "`deformable_conv` has on a CPU a batch that is smaller than `im2col_step`",
        "The result is zeros",
        "The convolution",
        only="has_1_8_faults",
    ),
    "warpctc_blank_label": corrected(
        "A label of `warpctc` is the blank",
        "The loss is not the one that its gradient belongs to",
        "PyTorch's loss",
        "Such a loss is not defined",
    ),
    "ignored_argument": followed(
        "`swish`, `gru_unit`, `BasicLSTMUnit` or a detection layer gets an argument that Paddle never hands to its op",
        "The argument has no effect",
        "The argument takes effect",
    ),
    "auc_curve": followed(
        "`auc` or `metrics.Auc` is asked for a curve other than ROC",
        "It gives the area under the ROC curve",
        "It raises, since there is no other curve",
        "Reported scores depend on it",
    ),
    # Programs
    "overwritten_variable": followed(
        "A variable that needs a gradient is overwritten, by `assign` or under a repeated name",
        "Its earlier value gets the later one's gradient too",
        "Each value gets its own gradient",
    ),
    "overwritten_output": corrected(
        "An op's gradient is made from its result, which another kind of op then overwrites",
        "The gradient is made from the later value",
        "It is made from the op's own result",
    ),
    "stopped_gradient_variable": followed(
        "`stop_gradient` is set on a result of `fluid.gradients`, and another backward pass follows",
        "The variable that it is the gradient of is stopped too",
        "Only the gradient is stopped",
        only="has_1_8_faults",
    ),
    "missing_second_derivative": corrected(
        "A gradient is differentiated through an op without a second derivative in Paddle, such as `concat`",
        "That path is dropped without a word",
        "The second derivative",
        "A gradient penalty would not train",
        only="has_1_8_faults",
    ),
    "while_gradient": corrected(
        "A `While` loop that carries a tensor from turn to turn is differentiated",
        "The gradient misses terms: a³ at 2 gives 8",
        "The derivative, as in Paddle 2.6",
        only="has_1_8_faults",
    ),
    "while_loop_order": corrected(
        "A `while_loop` body returns one loop variable in the place of a later one",
        "The results are assigned in turn, so that one has changed already",
        "They are assigned together",
        "Dygraph mode assigns them together",
    ),
    "fed_tensor_is_written": corrected(
        "A LoDTensor is fed again after an op has written its variable",
        "The fed tensor holds what the op wrote",
        "It holds what it was given",
        "A fed array is never changed",
    ),
    "data_parallel_set_weight": corrected(
        "A parameter is set between steps of `with_data_parallel` on several CPU places",
        "Only the first place gets the new value",
        "All places get it",
        "The places would train different models",
    ),
    # Optimizers
    "sparse_unsorted_rows": corrected(
        "`Momentum` or `RMSProp` gets a sparse gradient whose rows are distinct and out of order",
        "Some of the rows are not updated",
        "All are updated",
        "It depends on the order of a batch",
        only="has_1_8_faults",
    ),
    "ema_applied_again": corrected(
        "`ExponentialMovingAverage.apply` is called again, after a call whose bias correction mattered",
        "The correction stays in the average, and compounds",
        "The average is left alone",
    ),
    "recomputed_batch_norm": corrected(
        "`RecomputeOptimizer` computes a batch norm again",
        "Its running statistics move twice in a step",
        "They move once",
        "Recomputing should change only memory use",
    ),
    "ftrl_l2": followed(
        "`Ftrl` has different `l1` and `l2`",
        "It uses `l1` for both penalties",
        "It uses `l2` for the second",
    ),
    "partial_gradient_clip": followed(
        "`set_gradient_clip` covers only some parameters",
        "Nothing is clipped",
        "Those parameters are clipped",
    ),
    "minimize_parameter_list": followed(
        "`minimize` gets other parameters than the optimizer's in 1.8's dygraph mode",
        "The optimizer's own are updated",
        "The given ones are updated",
    ),
    "integer_scalar_exact": corrected(
        "A Python integer of more than 24 bits is added to an integer tensor, or multiplies it",
        "It is rounded to float32",
        "It is exact",
        "Counters and ids would be wrong",
        only="has_1_8_faults",
    ),
    # Dygraph
    "set_value_reaches_others": corrected(
        "`set_value` changes a tensor that shares an array's memory, or that a pending backward pass needs",
        "The array and the gradient see the new value",
        "Both keep the old one",
        "Tensors are values in 1.8",
        only="has_1_8_faults",
    ),
    "assign_to_parameter": corrected(
        "A result that needs a gradient is assigned to a parameter",
        "Later gradients of the parameter also flow through that assignment",
        "The parameter stays a leaf",
        only="has_1_8_faults",
    ),
    # Paddle 2
    "plateau_callback": followed(
        "The callback `ReduceLROnPlateau` lowers the learning rate",
        "It reports the new rate, and the optimizer goes on with the old one",
        "The optimizer takes the new rate",
    ),
    "categorical_weights": followed(
        "`probs` or `log_prob` of a `paddle.distribution.Categorical` is used",
        "They divide the logits by their sum, though draws and the entropy take their softmax",
        "They take the softmax too",
    ),
    "geometric_divergence": followed(
        "The KL divergence of two `Geometric` distributions is taken",
        "It is that of a single trial",
        "That, divided by the first one's `probs`",
    ),
    "transformed_event_shape": followed(
        "A `TransformedDistribution` has a batch in Paddle 2.3",
        "The batch counts as the event, so `log_prob` sums over it",
        "A density for each member of the batch, as in Paddle 2.6",
    ),
    "diff_order": followed(
        "`paddle.diff` gets an `n` above 1 in Paddle 2.3",
        "It takes the difference once",
        "It takes it `n` times, as in Paddle 2.6",
    ),
    "gumbel_softmax_gradient": followed(
        "`gumbel_softmax` trains with `hard=True` or a temperature other than 1",
        "A hard draw passes no gradient, and a soft one's is not divided by the temperature",
        "The derivative of the soft draw",
    ),
    "write_through_view": followed(
        "A value that needs a gradient is written into a view, as in `x[i][j] = y`",
        "The gradient flows through the view alone, and not through `x`",
        "It raises: write `x[i, j] = y`",
    ),
    "integer_scalar_rounded": followed(
        "A Python integer of more than 24 bits meets an integer tensor in the dygraph mode of 2.x",
        "It is rounded to float32",
        "It is exact",
        "Ids and hashes depend on it",
    ),
    "resumed_cosine": followed(
        "`CosineAnnealingDecay` is made with a `last_epoch`",
        "It starts near the full rate, and stays above the cosine by that factor",
        "The rate on the cosine",
    ),
    "group_drops_regularizer": followed(
        "A parameter that has a regularizer is in one of an optimizer's groups",
        "The group's weight decay replaces it",
        "The parameter's own, as without groups",
    ),
    "adamw_group_settings": followed(
        "A group of AdamW sets `weight_decay`, or a setting of Adam, in Paddle 2.3",
        "That decay goes into the gradient, on top of the optimizer's own, and the other settings are ignored",
        "The group's settings replace the optimizer's, as in Paddle 2.6",
    ),
    "norm_ignores_trainable": followed(
        "A GroupNorm, or a 2.x batch norm in Paddle 2.3, gets a ParamAttr with `trainable=False` and a learning rate",
        "The parameter is trained",
        "It is frozen",
    ),
    "dygraph_strategy": followed(
        "A `DistributedStrategy` for static Programs, such as `lamb` or `gradient_merge`, is on in dygraph mode",
        "It has no effect",
        "An error",
        "Scripts share one strategy between both modes",
    ),
    "nms_ranks": followed(
        "`paddle.vision.ops.nms` gets no categories in Paddle 2.3",
        "It returns places in the order of the scores, padded with zeros to the number of boxes",
        "The indices of the boxes, as in Paddle 2.6",
        "Scripts of that time make up for it",
    ),
    "array_saturation": followed(
        "`adjust_saturation`, or a transform that calls it, gets an array",
        "The factor is drawn at random from 1 ± the given one",
        "The given factor, as for a Pillow image",
    ),
    "folder_filter": followed(
        "The `is_valid_file` of a `DatasetFolder` or an `ImageFolder` refuses an image",
        "The image is used all the same",
        "It is left out",
    ),
    "pillow_warp_fill": corrected(
        "`affine` or `perspective` gets a Pillow image and a `fill`",
        "The border is black",
        "It has that colour, as for arrays and tensors",
        "The script asks for it",
    ),
    "data_takes_stop_gradient": followed(
        "A trained parameter's `data` is set to a tensor that has `stop_gradient`",
        "The parameter takes that too, and stops learning",
        "It goes on learning",
    ),
    "in_place_gradient": corrected(
        "A tensor that needs a gradient is written in place in Paddle 2.3",
        "The gradient is often not the derivative",
        "The derivative, as in Paddle 2.6",
        only="in_place_gradient_is_faulty",
    ),
    # Mixed precision and distributed training
    "server_schedule": corrected(
        "A learning rate schedule runs on a synchronous parameter server",
        "It never advances",
        "It advances each step",
        "The script asks for a schedule",
        only="has_1_8_faults",
    ),
}

met: dict[str, Origin] = {}
"""The rows that this process has met, each with where it first did."""
listeners: list[Callable[[str, Origin], None]] = []
"""Each is told of a row when it is first met."""


def _exists(name: str) -> bool:
    return not REGISTER[name].only or getattr(dialect.current(), REGISTER[name].only)


def is_watched(name: str) -> bool:
    """Whether meeting this row would warn. A condition that takes time to test comes after this."""
    return name not in met and _exists(name)


def follows(name: str) -> bool:
    """Whether to give Paddle's result for this row."""
    return REGISTER[name].is_followed and _exists(name) and os.environ.get(TRUE_RESULTS_VARIABLE, "0") in ("", "0")


def describe(name: str) -> str:
    """The row as a message."""
    row = REGISTER[name]
    if follows(name):
        return f"{row.condition}. As in Paddle: {row.paddle}. With {TRUE_RESULTS_VARIABLE}=1: {row.true}. [{name}]"
    return f"{row.condition}. In Paddle: {row.paddle}. Here: {row.true}. [{name}]"


def _origin() -> Origin:
    """Where the script built the op that is running, or else where it is now."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        if found := frame.f_globals.get(ORIGINS, {}).get(frame.f_lineno):
            return found
        frame = frame.f_back
    return user_origin()


def meet(name: str, detail: str = "", origin: Origin = ()) -> bool:
    """Warn, once in a process, that the run has met a row. Returns whether to give Paddle's result.

    Args:
        detail: What in this run meets it, such as a variable's name.
        origin: The script's line, if it is neither the running op's nor the current one.
    """
    if is_watched(name):
        met[name] = origin = origin or _origin()
        for listener in listeners:
            listener(name, origin)
        file, line, _ = origin[0] if origin else ("<script>", 0, "")
        message = f"{detail}: {describe(name)}" if detail else describe(name)
        warnings.warn_explicit(message, PaddleDifferenceWarning, file, line)
    return follows(name)
