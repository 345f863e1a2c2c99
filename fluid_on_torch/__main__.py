"""`python -m fluid_on_torch`: the same as the `fluid-on-torch` command."""

from fluid_on_torch.cli import main

if __name__ == "__main__":
    raise SystemExit(main())
