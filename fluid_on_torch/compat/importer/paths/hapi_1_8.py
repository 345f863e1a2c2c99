"""`paddle.incubate.hapi`, which only 1.8 has."""

ROWS = {
    "paddle.incubate.hapi.distributed": ["compat.modules.hapi: DistributedBatchSampler"],
    "paddle.incubate.hapi.vision.transforms.transforms": [
        "compat.modules.hapi: BrightnessTransform, ColorJitter, ContrastTransform, HueTransform, SaturationTransform"
    ],
}
