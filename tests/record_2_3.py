"""Run the cases of 1.8 and 2.6 on Paddle 2.3.2: `PADDLE_PYTHON tests/record_2_3.py [FAMILY...]`.

A case is stored with no values if 2.3.2 agrees with its own release, and is left out if 2.3.2 can't run it.
"""

import multiprocessing
import sys

import casebook
import numpy as np
import paddle


def agrees(actual, expected, tolerance):
    if sorted(actual) != sorted(expected):
        return False
    return all(
        (value.shape, value.dtype.kind) == (actual[key].shape, actual[key].dtype.kind)
        and (value.dtype.kind == "U" or value.dtype == actual[key].dtype)
        and (
            np.allclose(actual[key], value, equal_nan=True, **tolerance)
            if value.dtype.kind in "fc"
            else np.array_equal(actual[key], value)
        )
        for key, value in expected.items()
    )


def run_in_turn(cases, pipe):
    for case in cases:
        try:
            pipe.send(case.run(casebook.load_fluid("2.3")))
        except Exception:
            pipe.send(None)
        paddle.enable_static()


def results_of(cases):
    """Some cases crash this release, so a child runs them, and another takes over after a crash."""
    results = []
    while len(results) < len(cases):
        reader, writer = multiprocessing.Pipe(False)
        child = multiprocessing.Process(target=run_in_turn, args=(cases[len(results) :], writer))
        child.start()
        writer.close()
        try:
            while len(results) < len(cases):
                results.append(reader.recv())
        except EOFError:
            results.append(None)
        child.join()
    return results


if __name__ == "__main__":
    paddle.enable_static()
    for family in sys.argv[1:] or casebook.FAMILIES:
        cases = [case for case in casebook.cases_of(family) if case.api != "2.3"]
        own = {api: casebook.read_recording(casebook.recording_path(family, api)) for api in ("1.8", "2.6")}
        recorded = {
            case.name: (case.stamp, {} if agrees(values, own[case.api][case.name][1], case.tolerance) else values)
            for case, values in zip(cases, results_of(cases))
            if values is not None
        }
        if recorded:
            casebook.write_recording(casebook.recording_path(family, "on-2.3"), recorded)
        differing = sum(bool(values) for _, values in recorded.values())
        print(f"{family}: ran {len(recorded)} of {len(cases)} cases, and {differing} differ", flush=True)
