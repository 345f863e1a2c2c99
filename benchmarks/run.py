"""Time the workloads side by side: fluid_on_torch, hand-written eager PyTorch, and Paddle 1.8.5 if it is given.

The sides take turns, and each keeps its best median. A time counts only if the first losses are Paddle's.
"""

import argparse
import json
import math
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import geometric_mean

HERE = Path(__file__).resolve().parent
WORKLOADS = [
    *("regression", "mlp", "lenet", "resnet20", "ctr"),
    *("lod_lstm", "dynamic_rnn", "transformer", "mobilenet_infer", "dygraph_rnn"),
]
APPLIED = ["encoder_dropout", "gru_crf", "ssd", "skipgram_nce", "beam_decode", "dygraph_convnet"]


def measure(command, name, args):
    environment = {**os.environ, "OMP_NUM_THREADS": str(args.threads)}
    with tempfile.TemporaryDirectory() as folder:
        done = subprocess.run(
            [*command, name, str(args.seconds)], cwd=folder, env=environment, capture_output=True, text=True
        )
    if done.returncode:
        sys.exit(f"{name} failed:\n{done.stderr}")
    return json.loads(done.stdout.splitlines()[-1])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="WORKLOAD")
    parser.add_argument("--applied", action="store_true", help="the workloads of applied.py, which have no ports")
    parser.add_argument("--paddle", metavar="PYTHON", help="an interpreter that has Paddle 1.8.5")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--seconds", type=float, default=1.5)
    parser.add_argument("--compile", action="store_true", help="pass --compile to fluid-on-torch run")
    args = parser.parse_args()
    ours = [sys.executable, "-m", "fluid_on_torch", "run", *["--compile"] * args.compile]
    file = HERE / ("applied.py" if args.applied else "workloads.py")
    sides = {"ours": [*ours, file]} | ({} if args.applied else {"PyTorch": [sys.executable, HERE / "handwritten.py"]})
    if args.paddle:
        sides["Paddle"] = [args.paddle, file]
    ratios = {side: [] for side in sides if side != "ours"}
    for name in args.names or (APPLIED if args.applied else WORKLOADS):
        rounds = [{side: measure(command, name, args) for side, command in sides.items()} for _ in range(args.rounds)]
        last, times = rounds[-1], {side: min(results[side]["step_ms"] for results in rounds) for side in sides}
        pairs = zip(last["ours"]["losses"], last["Paddle"]["losses"]) if args.paddle else ()
        if not all(math.isclose(ours, theirs, rel_tol=5e-3) for ours, theirs in pairs):
            sys.exit(f"{name}: the losses {last['ours']['losses']} are not Paddle's {last['Paddle']['losses']}")
        line = f"{name:16} {times['ours']:8.3f} ms, first step {last['ours']['first_step_s']:.1f} s"
        line += f", peak {last['ours']['peak_mb']:.0f} MB"
        for side, values in ratios.items():
            values.append(times[side] / times["ours"])
            line += f" | {side} {times[side]:8.3f} ms ({values[-1]:.2f}x), peak {last[side]['peak_mb']:.0f} MB"
        print(line, flush=True)
    print(", ".join(f"{geometric_mean(values):.2f}x {side}" for side, values in ratios.items()))


if __name__ == "__main__":
    main()
