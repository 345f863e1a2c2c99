"""Record the cases of some families on real Paddle: `PADDLE_PYTHON tests/record.py FAMILY...`.

Each release records the cases that name it. `record_2_3.py` runs the others on 2.3.2 too.
"""

import sys

import casebook
import paddle

if __name__ == "__main__":
    api = paddle.__version__[:3]
    if api != "1.8":
        paddle.enable_static()
    failed = False
    for family in sys.argv[1:] or casebook.FAMILIES:
        recorded = {}
        for case in [case for case in casebook.cases_of(family) if case.api == api]:
            try:
                recorded[case.name] = case.stamp, case.run(casebook.load_fluid(api))
            except Exception as error:
                failed = True
                print(f"{case.name}: {error!r}".split("Error Message Summary")[-1][:500], "in", case.name)
        if recorded:
            casebook.write_recording(casebook.recording_path(family, api), recorded)
        print(f"{family}: recorded {len(recorded)} cases")
    sys.exit(failed)
