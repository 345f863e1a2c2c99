"""A server and its clients, written by hand and not by a transpiler."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

from fluid_on_torch.framework import OpRole, default_main_program


class ListenAndServ:
    """A server that runs the layers built under `do()` each time that all its clients have sent.

    Args:
        endpoint: Its address, as "host:port".
        inputs: The variables that clients send, or their names.
        fan_in: How many clients there are. A variable holds what was sent last.
        optimizer_mode: As in Paddle, it changes nothing about the server.
    """

    def __init__(self, endpoint: str, inputs: list[Any], fan_in: int = 1, optimizer_mode: bool = True) -> None:
        self.endpoint, self.inputs, self.fan_in, self.optimizer_mode = endpoint, inputs, fan_in, optimizer_mode

    @contextlib.contextmanager
    def do(self) -> Iterator[None]:
        """Build the server's work. Clients can receive any variable that it writes."""
        program = default_main_program()
        outer, block = program.current_block(), program._create_block()
        try:
            yield
        finally:
            program._rollback()
        received = [getattr(variable, "name", variable) for variable in self.inputs]
        for name in {*received, *(name for op in block.ops for name in op.output_arg_names)}:
            block._var_recursive(name).persistable = True
        attrs = {"endpoint": self.endpoint, "Fanin": self.fan_in, "optimize_blocks": [block], "distributed_mode": 0}
        outer.append_op("listen_and_serv", inputs={"X": []}, outputs={}, attrs=attrs | {"received": received})


def _listed(variables: Any) -> list[Any]:
    return variables if isinstance(variables, list) else [] if variables is None else [variables]


def Send(endpoints: str, send_vars: list[Any], dummy_output: Any = None, sync: bool = True) -> None:
    """Send each variable to its server in `endpoints`, which commas part. With `sync`, wait for the servers' work."""
    block, servers, marks = default_main_program().current_block(), endpoints.split(","), _listed(dummy_output)
    attrs = {"epmap": servers, "op_role": int(OpRole.RPC)}
    block.append_op("send", inputs={"X": send_vars}, outputs={"Out": marks}, attrs=attrs)
    if sync:
        block.append_op(
            "send_barrier", inputs={"X": marks}, outputs={"Out": []}, attrs={"endpoints": sorted({*servers})}
        )


def Recv(endpoints: str, get_vars: list[Any], dummy_input: Any = None, sync: bool = True) -> list[Any]:
    """Give each variable the value that its server has under that name. It always waits."""
    inputs, attrs = {"X": _listed(dummy_input)}, {"epmap": endpoints.split(",")}
    default_main_program().current_block().append_op("recv", inputs=inputs, outputs={"Out": get_vars}, attrs=attrs)
    return get_vars
