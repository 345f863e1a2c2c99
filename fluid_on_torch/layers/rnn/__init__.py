"""Recurrent layers and decoding."""
