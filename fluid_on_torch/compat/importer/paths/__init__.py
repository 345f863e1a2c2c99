"""The table of Paddle's modules: one file per package, and one row per module. A file holds plain data.

`ROWS` gives a module its sources::

    ROWS = {"paddle.fluid.layers.nn": ["layers", "framework.checks: check_type, convert_dtype as _convert"]}

==================================  ===================================================================================
`"layers"`                          The names of `fluid_on_torch.layers` that a real Paddle has in this module, by
                                    `paddle_names.tsv.gz`. So nothing of ours leaks, wherever a helper moves.
`"io.files: save, load as restore"` These names, whether or not the three recorded releases have them.
`"paddle.fluid.executor"`           A source that starts with `paddle` is another row. Both forms work.
`"paddle.fluid.core: . as core"`    A dot stands for the source itself: this makes one module an attribute of another.
==================================  ===================================================================================

A module in two files, or a name that is listed twice, is an error. So is, in the tests, a name to which two whole
sources give different values, unless the row lists it.

A name is looked for among the listed names, then in the whole sources, then among the child modules. So a function
hides a child module of its name (`fluid.data`). A child that has children of its own comes before the whole sources, so
that reaching `paddle.fluid` imports nothing. Parents exist without a row. A source is imported when a name is first
looked for in it: list the names of a source that is slow to import.

`IMPORTS` stands for what Paddle's file imports for its own use, which scripts take from it too. These rows are asked
last, and `import *` gives none of their names::

    IMPORTS = {"paddle.fluid.io": ["paddle.common_ops_import"]}

`ALIASES` makes a whole subtree the same modules as another::

    ALIASES = {"paddle.base": "paddle.fluid"}

`MAINS` names the function that `python -m` calls, with no arguments. Its result is the exit status::

    MAINS = {"paddle.distributed.launch": "incubate.launch:main"}
"""
