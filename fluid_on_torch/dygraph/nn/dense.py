"""Layers of products and look-ups, with dropout and PRelu."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from fluid_on_torch.core.dtypes import DTypeLike
from fluid_on_torch.dygraph.nn.base import WIDE_FLOATS, OpLayer
from fluid_on_torch.framework import Value, default_main_program, emit, mode
from fluid_on_torch.framework.checks import check_choice
from fluid_on_torch.framework.eager.linear import fused_linear
from fluid_on_torch.layers.initializers import Constant

__all__ = ["BilinearTensorProduct", "Dropout", "Embedding", "GRUUnit", "Linear", "PRelu"]

_GRU_ACTIVATIONS = ("identity", "sigmoid", "tanh", "relu")


class Linear(OpLayer):
    """act(x · weight + bias), on the last axis. The weight is [input_dim, output_dim].

    Args:
        param_attr: The weight's ParamAttr, or just its name or its initializer.
        bias_attr: The bias's ParamAttr. False leaves the bias out.
        act: The name of an activation to apply to the result, such as "relu".

    Example:
        >>> fluid.enable_dygraph()
        >>> fluid.dygraph.Linear(2, 3, act="relu")(paddle.to_tensor([[1.0, 2.0]])).shape
        [1, 3]
    """

    def __init__(
        self,
        input_dim: int,
        output_dim: int,
        param_attr: Any = None,
        bias_attr: Any = None,
        act: str | None = None,
        dtype: DTypeLike = "float32",
    ) -> None:
        super().__init__(dtype, act)
        self.weight = self.create_parameter([input_dim, output_dim], param_attr, dtype)
        self.bias = self.create_parameter([output_dim], bias_attr, dtype, is_bias=True)

    def forward(self, input: Value) -> Value:
        if (out := fused_linear(input, self.weight, self.bias)) is not None:
            return self._finish(out)
        self._check(input)
        product = emit("matmul", name=self._full_name, X=input, Y=self.weight)
        return self._finish(product, self.bias, len(input.shape) - 1)


class BilinearTensorProduct(OpLayer):
    """act(x · weight[k] · yᵀ + bias[k]) for each k below `output_dim`, row by row.

    Args:
        act: The name of an activation to apply to the result, such as "relu".
        param_attr: The weight's ParamAttr, or just its name or its initializer.
        bias_attr: The bias's ParamAttr. False leaves the bias out.
    """

    def __init__(
        self,
        input1_dim: int,
        input2_dim: int,
        output_dim: int,
        name: str | None = None,
        act: str | None = None,
        param_attr: Any = None,
        bias_attr: Any = None,
        dtype: DTypeLike = "float32",
    ) -> None:
        super().__init__(dtype, act)
        self.weight = self.create_parameter([output_dim, input1_dim, input2_dim], param_attr, dtype)
        self.bias = self.create_parameter([1, output_dim], bias_attr, dtype, is_bias=True)

    def forward(self, x: Value, y: Value) -> Value:
        self._check(x, WIDE_FLOATS, "x")
        self._check(y, WIDE_FLOATS, "y")
        return self._finish(self._helper.emit("bilinear_tensor_product", X=x, Y=y, Weight=self.weight, Bias=self.bias))


class Embedding(OpLayer):
    """The rows of a table of `size` [vocabulary, width], for ids of any shape. The row `padding_idx` reads as zeros.

    Args:
        is_sparse: Makes the table's gradient a SelectedRows, so that a step touches only the rows that were used.
        is_distributed: Keeps the table on the parameter servers.
        param_attr: The weight's ParamAttr, or just its name or its initializer.
    """

    def __init__(
        self,
        size: Sequence[int],
        is_sparse: bool = False,
        is_distributed: bool = False,
        padding_idx: int | None = None,
        param_attr: Any = None,
        dtype: DTypeLike = "float32",
    ) -> None:
        super().__init__(dtype)
        self._size, self._is_sparse, self._is_distributed = size, is_sparse, is_distributed
        self._padding_idx = -1 if padding_idx is None else padding_idx + size[0] * (padding_idx < 0)
        self.weight = self.create_parameter(size, param_attr, dtype)

    def forward(self, input: Value) -> Value:
        self._check(input, ("int64",))
        return emit(
            "lookup_table_v2",
            name=self._full_name,
            W=self.weight,
            Ids=input,
            padding_idx=self._padding_idx,
            is_sparse=self._is_sparse,
            is_distributed=self._is_distributed,
            remote_prefetch=self._is_sparse and not self._is_distributed,
        )


class GRUUnit(OpLayer):
    """One GRU step, from a projected input [batch, size] and a state [batch, size / 3].

    It returns the new state, the reset state and the gates. Paddle's Layer never passes `origin_mode` on to its op,
    so models were trained without it, and it has no effect here either.

    Args:
        param_attr: The weight's ParamAttr, or just its name or its initializer.
        bias_attr: The bias's ParamAttr. False leaves the bias out.
        gate_activation: The activation of the gates: "sigmoid", "tanh", "relu" or "identity".
    """

    def __init__(
        self,
        size: int,
        param_attr: Any = None,
        bias_attr: Any = None,
        activation: str = "tanh",
        gate_activation: str = "sigmoid",
        origin_mode: bool = False,
        dtype: DTypeLike = "float32",
    ) -> None:
        super().__init__(dtype)
        check_choice("GRUUnit", "activation", activation, _GRU_ACTIVATIONS)
        check_choice("GRUUnit", "gate_activation", gate_activation, _GRU_ACTIVATIONS)
        self.activation, self.gate_activation = map(_GRU_ACTIVATIONS.index, (activation, gate_activation))
        width = size // 3
        self.weight = self.create_parameter([width, 3 * width], param_attr, dtype)
        self.bias = self.create_parameter([1, 3 * width], bias_attr, dtype, is_bias=True)

    def forward(self, input: Value, hidden: Value) -> tuple[Value, Value, Value]:
        self._check(input, WIDE_FLOATS)
        self._check(hidden, WIDE_FLOATS, "hidden")
        return emit(
            "gru_unit",
            name=self._full_name,
            outputs=("Gate", "ResetHiddenPrev", "Hidden"),
            Input=input,
            HiddenPrev=hidden,
            Weight=self.weight,
            Bias=self.bias,
            activation=self.activation,
            gate_activation=self.gate_activation,
        )[::-1]


class Dropout(OpLayer):
    """Zeroes a share `p` of the elements in training. `is_test` counts in a Program, and `eval()` in dygraph mode.

    Args:
        seed: Any value but 0 makes the draws repeat, with Paddle's own stream on a CPU.
        dropout_implementation: "downgrade_in_infer", or "upscale_in_train", which divides by 1 - p in training and
            leaves testing alone.
    """

    def __init__(
        self,
        p: float = 0.5,
        seed: int | None = None,
        dropout_implementation: str = "downgrade_in_infer",
        is_test: bool = False,
    ) -> None:
        super().__init__()
        if not isinstance(p, (int, float)) or not 0 <= p <= 1:
            raise AssertionError(f"Dropout: p must be a number from 0 to 1, got {p!r}")
        if dropout_implementation not in ("downgrade_in_infer", "upscale_in_train"):
            raise AssertionError(f"Dropout: there is no dropout_implementation {dropout_implementation!r}")
        self._dropout_prob, self._seed, self._is_test = p, seed, is_test
        self._dropout_implementation = dropout_implementation

    def forward(self, input: Value) -> Value:
        if not self._seed and default_main_program().random_seed:
            self._seed = default_main_program().random_seed
        return emit(
            "dropout",
            name=self._full_name,
            X=input,
            dropout_prob=self._dropout_prob,
            is_test=not self.training if mode.eager or mode.tracer else self._is_test,
            fix_seed=self._seed is not None,
            seed=self._seed or 0,
            dropout_implementation=self._dropout_implementation,
        )


class PRelu(OpLayer):
    """max(0, x) + weight · min(0, x), with one weight for "all", or one per "channel" or "element".

    Args:
        channel: The number of channels, for the mode "channel".
        input_shape: The input's shape, for the mode "element".
        param_attr: The weight's ParamAttr, or just its name or its initializer.
    """

    def __init__(
        self,
        mode: str,
        channel: int | None = None,
        input_shape: Sequence[int] | None = None,
        param_attr: Any = None,
        dtype: DTypeLike = "float32",
    ) -> None:
        super().__init__(dtype, name_scope="prelu")
        check_choice("PRelu", "mode", mode, ("all", "channel", "element"))
        shapes = {
            "all": [1],
            "channel": channel and [1, channel, 1, 1],
            "element": input_shape and [1, *input_shape[1:]],
        }
        if not (shape := shapes[mode]):
            raise AssertionError(f"PRelu: the mode {mode!r} needs {'channel' if mode == 'channel' else 'input_shape'}")
        self._mode = mode
        self.weight = self.create_parameter(shape, param_attr, dtype, default_initializer=Constant(1.0))

    def forward(self, input: Value) -> Value:
        self._check(input, WIDE_FLOATS)
        return emit("prelu", name=self._full_name, X=input, Alpha=self.weight, mode=self._mode)
