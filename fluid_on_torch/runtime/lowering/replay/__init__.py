"""Replaying a region of steps as the flat list of ATen calls that it made, its backward pass included.

A small step spends most of its time in Python and in autograd, on decisions that depend only on shapes. Once a
`region` has met the same shapes a few times, `recorder` notes its calls as a `trace`, `simplify` works out the
constant ones, and `source` writes the rest as one function. With `--compile`, `inductor` compiles that function.
"""
