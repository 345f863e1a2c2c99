"""Dygraph mode: Layer and its subclasses, schedules, checkpoints, and tracing."""

from fluid_on_torch.dygraph import schedules  # In dygraph mode, the schedule functions of `layers` give its classes.
