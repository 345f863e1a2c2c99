"""Ops that reach outside the graph: files, readers, Python and other processes."""

from fluid_on_torch.ops.effects import (
    assertion,
    coalesce,
    collectives,
    print_py_func,
    readers,
    save_load,
    send_recv,
    torch_module,
)
