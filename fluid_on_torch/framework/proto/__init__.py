"""The ProgramDesc format, in which Paddle stores Programs. Importing a module of this package imports protobuf."""

VARIABLE_ATTRIBUTE, VARIABLES_ATTRIBUTE = "@ATTRIBUTE", "@ATTRIBUTES"
"""Paddle 2.x lets an attribute name variables. Those are inputs of the op, so they are kept in a slot that is called
after the attribute, with one of these suffixes. Pruning then sees them, and no kernel takes a name for a value."""
