"""Model files, the predictor, readers and data sets."""
