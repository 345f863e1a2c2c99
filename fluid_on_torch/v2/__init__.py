"""Paddle 2.x spellings of the same ops."""
