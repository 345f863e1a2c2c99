"""fleet: collective and parameter-server training, in the spellings of 1.8 and of 2.x."""
