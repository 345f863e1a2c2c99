"""Reading scripts without running them: which dialect they want, and what would fail."""
