"""Distributed training: fleet and its launcher."""
