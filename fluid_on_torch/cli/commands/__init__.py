"""One file per command, found by its name.

A file's docstring is its help: the first line in the list of commands, all of it under `COMMAND --help`. It defines
`add_arguments(parser)` and `run(args) -> int`, which returns one of `cli.output`'s exit codes. To give up, raise
`cli.output.CannotRun`. Every file is imported for `--help`, so each imports torch, NumPy and rich inside its functions.
"""
