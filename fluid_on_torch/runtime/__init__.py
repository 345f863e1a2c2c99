"""Scopes, lowering and its passes, and the executors."""
