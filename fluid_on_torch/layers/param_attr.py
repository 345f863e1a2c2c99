"""How a layer is to create, initialize and train a parameter."""

from __future__ import annotations

from typing import Any

from fluid_on_torch.layers.initializers import Constant, Initializer, Xavier
from fluid_on_torch.layers.regularizers import WeightDecayRegularizer

__all__ = ["ParamAttr", "WeightNormParamAttr"]


class ParamAttr:
    """A parameter's name, initializer and regularizer. `learning_rate` scales the optimizer's for it alone.

    Args:
        initializer: Gives the first value. By default the layer chooses.
        regularizer: Its own decay, which replaces the optimizer's.
        trainable: Whether optimizers update it.
        do_model_average: Whether ModelAverage covers it.
        need_clip: Whether the optimizer's `grad_clip` covers it.

    Example:
        >>> attr = fluid.ParamAttr("w", fluid.initializer.Normal(scale=0.02), learning_rate=0.1)
        >>> hidden = fluid.layers.fc(fluid.data("x", [None, 4]), 2, param_attr=attr)
    """

    def __init__(
        self,
        name: str | None = None,
        initializer: Any = None,
        learning_rate: float = 1.0,
        regularizer: Any = None,
        trainable: bool = True,
        do_model_average: bool = True,
        need_clip: bool = True,
    ) -> None:
        for argument, value, kinds in (
            ("name", name, (str, type(None))),
            ("learning_rate", learning_rate, (float, int)),
            ("trainable", trainable, (bool,)),
            ("do_model_average", do_model_average, (bool,)),
        ):
            if not isinstance(value, kinds):
                raise TypeError(f"ParamAttr: {argument} must be a {kinds[0].__name__}, got {type(value).__name__}")
        if name == "":
            raise ValueError("ParamAttr: the name is empty; pass None to have one generated")
        self.name, self.initializer, self.regularizer = name, initializer, regularizer
        self.learning_rate, self.trainable = learning_rate, trainable
        self.do_model_average, self.need_clip = do_model_average, need_clip

    def _set_default_initializer(self, initializer: Any) -> None:
        self.initializer = self.initializer or initializer
        if self.initializer is None:
            raise ValueError(f"the parameter {self.name} has no initializer")

    def _set_default_param_initializer(self) -> None:
        self._set_default_initializer(Xavier())

    def _set_default_bias_initializer(self) -> None:
        self._set_default_initializer(Constant(0.0))

    @staticmethod
    def _to_attr(arg: Any) -> Any:
        """A ParamAttr from any of its short forms; a list of them for a list; False for "no such parameter"."""
        if isinstance(arg, ParamAttr) or arg is False:
            return arg
        if arg is None or arg is True:
            return ParamAttr()
        if isinstance(arg, (list, tuple)):
            return [ParamAttr._to_attr(item) for item in arg]
        for kind, field in ((str, "name"), (Initializer, "initializer"), (WeightDecayRegularizer, "regularizer")):
            if isinstance(arg, kind):
                return ParamAttr(**{field: arg})  # type: ignore[arg-type]
        raise TypeError(f"expected a ParamAttr, a name, an initializer or a regularizer, got {type(arg).__name__}")

    def _to_kwargs(self, with_initializer: bool = False) -> dict[str, Any]:
        """The arguments of `Block.create_parameter`."""
        fields = ["name", "regularizer", "trainable", "do_model_average", "need_clip"]
        fields += ["initializer"] * with_initializer
        return {name: getattr(self, name) for name in fields} | {"optimize_attr": {"learning_rate": self.learning_rate}}


class WeightNormParamAttr(ParamAttr):
    """Trains a weight as a length and a direction, `g * v / |v|`, with the norm taken over every axis but `dim`.

    Args:
        initializer: Gives the first value. By default the layer chooses.
        learning_rate: Scales the optimizer's rate for this parameter.
        regularizer: Its own decay, which replaces the optimizer's.
        trainable: Whether optimizers update it.
        do_model_average: Whether ModelAverage covers it.
        need_clip: Whether the optimizer's `grad_clip` covers it.
    """

    params_with_weight_norm: list[Any] = []

    def __init__(
        self,
        dim: int | None = None,
        name: str | None = None,
        initializer: Any = None,
        learning_rate: float = 1.0,
        regularizer: Any = None,
        trainable: bool = True,
        do_model_average: bool = False,
        need_clip: bool = True,
    ) -> None:
        super().__init__(name, initializer, learning_rate, regularizer, trainable, do_model_average, need_clip)
        self.dim = dim
