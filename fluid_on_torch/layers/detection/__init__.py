"""The layers for object detection. `ops/detection` gives the formulas and the conventions for boxes."""
