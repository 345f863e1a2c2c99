"""`paddle.optimizer`: fluid's optimizers with 2.x's arguments, and schedules that the script steps."""
