"""The Program and its parts."""
