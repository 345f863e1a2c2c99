"""This folder leads `PYTHONPATH` in a legacy script and its children, so that Python runs its `sitecustomize`."""
