"""The table of Paddle's module paths: one file per area, all found by name and merged in alphabetical order.

A file holds plain data, imports nothing, and may define any of four tables.

`ROWS` gives each legacy module its sources. Several files may add sources to the same module::

    ROWS = {"paddle.fluid.layers.nn": ["layers", "framework.ir.variable:Variable,convert_dtype as _convert"]}

=================================  ====================================================================================
`"layers"`                         Every name of `fluid_on_torch.layers`, private ones too, but no modules and nothing
                                   imported from another library (unless it is in `__all__`). `import *` and `dir()`
                                   get its `__all__`, or else its public names.
`"io.files:save,load as restore"`  Only these names.
`"paddle.fluid.executor"`          A source that starts with `paddle` is another legacy module. Both forms work.
`"paddle.fluid.core:. as core"`    A dot stands for the source itself: this makes one module an attribute of another.
=================================  ====================================================================================

A name is looked for among the listed names, then in the whole sources in order, then among the child modules. So a
function hides a child module of its name (`fluid.data`). A child that has children of its own comes before the whole
sources, so that reaching `paddle.fluid` imports nothing. Parents exist without a row. A source is imported when a
name is first looked for in it: list the names of a source that is slow to import.

`IMPORTS` stands for what Paddle's file imports for its own use, which scripts take from it too. These legacy modules
are asked last, and `import *` gives none of their names::

    IMPORTS = {"paddle.fluid.io": ["paddle.common_ops_import"]}

`ALIASES` makes a whole subtree the same modules as another::

    ALIASES = {"paddle.base": "paddle.fluid"}

`MAINS` names the function that `python -m` calls, with no arguments. Its result is the exit status::

    MAINS = {"paddle.distributed.launch": "incubate.launch:main"}
"""
