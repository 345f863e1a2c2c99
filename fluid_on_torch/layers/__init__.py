"""The layers of fluid, a file per family."""
