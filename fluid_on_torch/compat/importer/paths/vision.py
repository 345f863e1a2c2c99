"""`paddle.vision`."""

_TRANSFORMS = [f"v2.vision.transforms.{name}" for name in ("base", "augmentation", "functional")]
_DATASETS = ["v2.vision.datasets.archives", "v2.vision.datasets.folders"]
_FAMILIES = {
    "densenet": "densenet",
    "googlenet": "inception",
    "inceptionv3": "inception",
    "resnet": "resnet",
    "shufflenetv2": "shufflenet",
    **dict.fromkeys(("mobilenetv1", "mobilenetv2", "mobilenetv3"), "mobilenet"),
    **dict.fromkeys(("alexnet", "lenet", "squeezenet", "vgg"), "plain"),
}
"""Paddle's module for each kind of model, and ours."""
_MODELS = [f"v2.vision.models.{name}" for name in sorted(set(_FAMILIES.values()))]
_KINDS = "is_pil_image as _is_pil_image, is_numpy_image as _is_numpy_image, is_tensor_image as _is_tensor_image"

ROWS = {
    "paddle.vision": ["v2.vision.image", *_TRANSFORMS, *_DATASETS, *_MODELS],
    "paddle.vision.datasets": _DATASETS,
    **{f"paddle.vision.datasets.{name}": _DATASETS for name in ("folder", "flowers", "mnist", "voc2012")},
    "paddle.vision.datasets.cifar": ["v2.vision.datasets.archives", "io.datasets.cifar"],
    "paddle.vision.image": ["v2.vision.image"],
    "paddle.vision.models": _MODELS,
    **{
        f"paddle.vision.models.{theirs}": [f"v2.vision.models.{ours}", "v2.vision.models.weights"]
        for theirs, ours in _FAMILIES.items()
    },
    "paddle.vision.models._utils": ["v2.vision.models.parts: _make_divisible"],
    "paddle.vision.models.utils": ["v2.vision.models.parts: _make_divisible"],
    "paddle.vision.ops": ["v2.vision.ops"],
    "paddle.vision.transforms": _TRANSFORMS,
    "paddle.vision.transforms.functional": ["v2.vision.transforms.functional", f"v2.vision.image: {_KINDS}"],
    **{
        f"paddle.vision.transforms.functional_{kind}": ["v2.vision.transforms.functional"]
        for kind in ("cv2", "pil", "tensor")
    },
    "paddle.vision.transforms.transforms": [
        *_TRANSFORMS[:2],
        "paddle.vision.transforms.functional: . as F",
        "v2.vision.image: image_size as _get_image_size",
        "v2.vision.transforms.augmentation: _check_input",
    ],
}
