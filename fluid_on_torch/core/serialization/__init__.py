"""Paddle's tensor files, and saves that are atomic."""
