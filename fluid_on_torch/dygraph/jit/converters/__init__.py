"""What rewritten code calls. Each converter does what Python does, unless it is given a tensor of a Program."""
