"""One pure torch kernel per Paddle op type, a file per family. Nothing here knows a Program."""
