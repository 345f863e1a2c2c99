"""Preparing a process, and its children, to run a legacy script."""
