"""Write how `paddle._C_ops` takes each op's tensors: `PADDLE_2_3_PYTHON tests/record_op_signatures.py`."""

from pathlib import Path

from paddle.fluid import core

if __name__ == "__main__":
    arguments, results = core.eager.ops.get_core_ops_args_info(), core.eager.ops.get_core_ops_returns_info()
    lines = ["\t".join([op, " ".join(arguments[op]), " ".join(results.get(op, ()))]) for op in sorted(arguments)]
    (Path(__file__).parents[1] / "fluid_on_torch/dygraph/op_signatures.tsv").write_text("\n".join(lines) + "\n")
