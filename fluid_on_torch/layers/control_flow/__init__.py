"""Branches, loops and tensor arrays."""
