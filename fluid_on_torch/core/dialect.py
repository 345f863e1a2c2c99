"""Which release of Paddle a program expects: `1.8`, `2.3` or `2.6`.

The dialects differ in numbers as well as in defaults, so one is chosen before the first op and then stays.
Every difference is a named row of `Dialect`. Code asks for a row when it runs, and never compares a dialect's name.
"""

from __future__ import annotations

import os

ENVIRONMENT_VARIABLE = "FLUID_ON_TORCH_API"


TYPE_CHECKING = False  # Every Python child of a script may import this file, and `typing` is slow to import.
if TYPE_CHECKING:
    from typing import TypeVar

    T = TypeVar("T")


def _row(in_1_8: T, in_2_3: T, in_2_6: T) -> T:
    """One behaviour's value in each release. A Dialect takes its own column."""
    return (in_1_8, in_2_3, in_2_6)  # type: ignore[return-value]


_SUMS = ("elementwise_add", "elementwise_sub")
_AFFINE = (*_SUMS, "elementwise_mul")
_RESHAPES = frozenset({"reshape2", "squeeze2", "unsqueeze2", "flatten_contiguous_range"})
_STRIDED = frozenset({"slice", "strided_slice", "transpose2", "unbind", "diagonal", "as_strided", "tensor_unfold"})
_PARTS = frozenset({"real", "imag", "as_real", "as_complex"})


class Dialect:
    """What differs between the releases."""

    name = _row("1.8", "2.3", "2.6")
    version = _row("1.8.5", "2.3.2", "2.6.2")
    v2_results = _row("2.3", "2.3", "2.6")
    """The dialect whose results Paddle 2's functions give. Paddle 1.8 has none of them."""

    # Tensors and operators
    starts_in_dygraph = _row(False, True, True)
    zero_dim_scalars = _row(False, False, True)
    fluid_argmax_drops_axis = _row(True, False, True)
    promotes_floats = _row(False, False, True)
    """Of two floating operands the wider type wins, and not the left one."""
    integers_divide_to_float = _row(False, True, True)
    aligns_batch_operand = _row(True, False, False)
    """A right operand that begins with the batch axis lines up with the front of the left one."""
    exact_scalars = _row(False, False, True)
    """A Python factor keeps 64 bits beside a float64 tensor in dygraph mode."""
    rounds_integer_scalars: tuple[str, ...] = _row((), _AFFINE, _SUMS)
    """The operators that round a Python integer to float32 beside an integer tensor, in dygraph mode."""
    array_index_is_tensor = _row(False, True, False)
    """In dygraph mode, an array of one integer drops its axis as a tensor does."""
    position_tensor_rank = _row(32, 1, 0)
    """The most axes that an index tensor of one element may have and still drop its axis."""
    strided_index_keeps_axes = _row(True, False, False)
    strict_arguments = _row(True, False, False)
    """Layers hold dtypes, shapes and feeds to 1.8's narrower rules."""
    nms_declares_box_count = _row(True, False, False)
    """A Program declares as many kept boxes as there are boxes, and not an unknown number."""
    embedding_takes_int32 = _row(False, False, True)
    arange_follows_floats = _row(False, False, True)
    quantiles_are_double = _row(False, False, True)
    """`quantile` gives float64, and no new axis for a list of one share."""
    increments_in_place = _row(False, False, True)
    """`paddle.increment` changes its tensor in dygraph mode too."""
    diff_ignores_order = _row(True, True, False)
    linspace_converts = _row(False, True, True)
    prints_as_tensor = _row(False, True, True)
    """Tensors and dtypes print in Paddle 2's form."""
    eager_name_prefix = _row("generated_var", "generated_tensor", "generated_tensor")
    passes_every_slot = _row(False, True, True)
    """`core.ops` takes an op's optional inputs too, and returns its optional outputs."""
    nms_gives_ranks = _row(True, True, False)
    has_global_stream = _row(False, True, True)
    """Random ops draw in turn from the `mt19937_64` that `paddle.seed` starts, and not each from `minstd_rand`."""

    # Views and writes in dygraph mode
    shares_memory = _row(False, True, True)
    """Writes go into a tensor's memory, where `detach()` and its views see them. In 1.8 tensors are values."""
    view_ops: frozenset[str] = _row(frozenset(), _RESHAPES, _RESHAPES | _STRIDED | _PARTS)
    """The ops whose result is a view of the input that they declare in `view_of`."""
    has_data_property = _row(False, False, True)
    no_grad_allows_leaf_writes = _row(True, False, True)
    to_variable_shares_array = _row(True, False, False)
    complex_as_pair = _row(True, False, False)

    # Gradients in dygraph mode
    accumulates_gradients = _row(False, True, True)
    retains_all_gradients = _row(True, True, False)
    late_stop_gradient_cuts = _row(True, True, False)
    """`stop_gradient` that is set after a tensor's use zeroes the gradient of that use too."""
    backward_skips_leaves = _row(True, True, False)
    """`backward()` from a leaf, or again from the same loss, does nothing."""
    eval_stops_recording = _row(True, False, False)
    """`eval()` and `no_grad` are one switch, which also turns dropout off."""
    trainable_is_stop_gradient = _row(False, True, True)

    # Layers
    enable_dygraph_is_guard = _row(True, False, False)
    """`enable_dygraph` starts fresh Programs and names, and `disable_dygraph` undoes only that."""
    train_calls_sublayers = _row(True, False, False)
    tensors_become_buffers = _row(False, True, True)
    sublayers_takes_include_self = _row(False, True, True)
    strict_state_dict = _row(True, False, False)
    data_parallel_by_hand = _row(True, False, False)
    collectives_need_init = _row(False, True, False)
    """In dygraph mode, a collective fails in a lone process that has not joined a job."""
    dropout_reads_is_test = _row(False, True, True)
    constant_initializer_prepends = _row(True, False, False)
    constant_initializer_rounds = _row(True, False, False)
    norm_keeps_frozen_weights = _row(True, True, False)
    mean_loss_skips_negative_ignored = _row(False, False, True)
    transformed_event_is_batch = _row(True, True, False)
    """A TransformedDistribution takes its batch's shape for that of its events."""
    pairwise_distance_adds_epsilon = _row(False, False, True)
    mean_loss_counts_only_default_ignored = _row(True, True, False)
    """A mean cross entropy leaves out ignored labels unless `ignore_index` is -100."""
    batch_norm_freezes_by_rate = _row(True, True, False)
    """A 2.x batch norm's weight is frozen if its learning rate is 0, whatever `trainable` says."""
    beam_search_tracks_finished = _row(False, True, True)
    scatter_clears_gradient = _row(False, True, True)

    # Faults of Paddle's, which `core/departures.py` lists
    has_1_8_faults = _row(True, False, False)
    in_place_gradient_is_faulty = _row(False, True, False)

    # Kernels: each row turns on the attribute that `ops/schema/dialects.py` pairs with it
    floored_mod = _row(False, True, True)
    floored_division = _row(False, False, True)
    pool_clips_divisor = _row(False, True, True)
    log1p_adds_first = _row(False, True, False)
    leaky_relu_by_sign = _row(False, True, True)
    yolo_box_rectangular = _row(False, True, True)

    # Optimizers
    adam_epsilon_after_correction = _row(False, True, True)
    lamb_corrects_bias = _row(False, True, True)
    lamb_always_adapts = _row(True, True, False)
    lars_adapts_without_decay = _row(True, False, False)
    adadelta_uses_learning_rate = _row(False, False, True)
    adadelta_steps_from_new_mean = _row(True, True, False)
    ftrl_uses_l1_for_l2 = _row(True, False, False)
    lookahead_copies_at_first_step = _row(False, True, True)
    minimize_takes_parameters = _row(False, True, True)
    adamw_group_decay_is_l2 = _row(True, True, False)
    """Of a group's settings, AdamW's update reads only "coeff". Its "weight_decay" goes into the gradient."""
    warmup_adds_start_lr = _row(False, True, True)

    # Mixed precision and quantization
    allows_tf32 = _row(False, True, True)
    """On a GPU that has TF32, float32 products and convolutions keep 11 bits of each factor."""
    amp_lists = _row(1, 2, 3)
    """How many of the successive editions of the op lists apply."""
    amp_promotes = _row(False, False, True)
    amp_unscales_in_backward = _row(True, False, False)
    amp_scale_moves_late = _row(True, False, False)
    grad_scaler_defaults = _row((2.0**15, 1000, 2), (2.0**15, 1000, 2), (2.0**16, 2000, 1))
    """The first scale, the good steps before it grows, and the bad steps before it shrinks."""
    first_quantization_rules = _row(True, False, False)

    # Files
    saves_variable_flags = _row(False, True, True)
    """A ProgramDesc holds `is_parameter` and `stop_gradient`."""
    saves_for_1_8 = _row(True, False, False)
    """Saved models leave out, or warn of, what Paddle 1.8.5 can't read."""
    load_dygraph_needs_parameters = _row(True, False, False)

    def __init__(self, column: int) -> None:
        for behaviour, row in vars(Dialect).items():
            if isinstance(row, tuple) and not behaviour.startswith("_"):
                setattr(self, behaviour, row[column])


DIALECTS = {dialect.name: dialect for dialect in map(Dialect, range(3))}

_chosen: Dialect | None = None


def choose(name: str) -> Dialect:
    """Fix the dialect. Asking for another one afterwards is an error."""
    global _chosen
    if name not in DIALECTS:
        raise ValueError(f"unknown API version {name!r}: choose one of {', '.join(DIALECTS)}")
    if _chosen is not None and _chosen.name != name:
        raise RuntimeError(
            f"this process already runs the {_chosen.name} API and can't change to {name}: "
            f"choose it before the first use of paddle, or set {ENVIRONMENT_VARIABLE}={name}"
        )
    _chosen = DIALECTS[name]
    return _chosen


def current() -> Dialect:
    """The dialect in force. The first call fixes it, from the environment or else as 1.8."""
    return _chosen or choose(os.environ.get(ENVIRONMENT_VARIABLE) or "1.8")
