"""The ops that own a block. They are declared here, and `runtime` says how each is lowered."""

from fluid_on_torch.ops.schema.registry import open_op


def owns_block() -> None:
    """Runs the ops of a block of its own."""


for _type in ("while", "conditional_block", "recurrent"):
    open_op(_type, owns_block)
open_op("listen_and_serv", owns_block, effect=True, reaches="peers", grad=False)
