"""`paddle.vision`: transforms, data sets, ops and models."""
