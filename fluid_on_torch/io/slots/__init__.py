"""`fluid.dataset`: text files of slots, read through a pipe command, for `Executor.train_from_dataset`.

A line is one sample. For each slot it holds a count and then that many numbers: `2 17 4 1 0.5`.
"""
