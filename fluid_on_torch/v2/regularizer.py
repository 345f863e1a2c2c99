"""`paddle.regularizer`: fluid's, with a shorter name for the argument."""

from __future__ import annotations

from fluid_on_torch.layers import regularizers


class L1Decay(regularizers.L1DecayRegularizer):
    """grad += coeff * sign(param)."""

    def __init__(self, coeff: float = 0.0) -> None:
        super().__init__(coeff)


class L2Decay(regularizers.L2DecayRegularizer):
    """grad += coeff * param."""

    def __init__(self, coeff: float = 0.0) -> None:
        super().__init__(coeff)
