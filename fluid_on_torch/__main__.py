"""`python -m fluid_on_torch`: the same as the `fluid-on-torch` command."""

import os
import sys

if __name__ == "__main__":
    if sys.path[0] == os.getcwd():  # A project's own `random.py` or `yaml.py` must not be run by our imports.
        del sys.path[0]
    from fluid_on_torch.cli import main

    raise SystemExit(main())
