"""`paddle.vision` and `paddle._C_ops`. A result is stored as its shape and a few weighted sums."""

import importlib
import random
import zlib

import numpy as np
from casebook import Case, Scenario, floats
from PIL import Image


def sketch(value):
    array = np.array(value.numpy() if hasattr(value, "numpy") else value)
    weights = np.random.RandomState(0).uniform(0, 1, (3, array.size))
    return [*array.shape, array.dtype.itemsize, *(weights @ array.ravel().astype("float64") / max(array.size, 1))]


def listed(value):
    if isinstance(value, (list, tuple)):
        return [part for item in value for part in listed(item)]
    return [] if value is None else [value]


def evaluated(fluid, expression, inputs):
    p = importlib.import_module("paddle")
    with fluid.dygraph.guard():
        random.seed(3), p.seed(3)
        names = {"p": p, "T": p.vision.transforms, "ops": p.vision.ops, "C": p._C_ops, "np": np}
        names["w"] = lambda *shape: p.to_tensor(np.random.uniform(0, 1, shape).astype("float32"))
        values = listed(eval(expression, {**names, **inputs(p)}))
        results = {str(index): sketch(value) for index, value in enumerate(values)}
    return {**results, "next draws": [random.random(), np.random.rand()]}


def transforms(fluid, expression, kind):
    def inputs(p):
        pixels = np.random.randint(0, 256, (12, 17, 3)).astype("uint8")
        tensor = p.to_tensor(pixels.transpose(2, 0, 1).astype("float32") / 255)
        return {"x": {"array": pixels, "pil": Image.fromarray(pixels), "tensor": tensor}[kind]}

    return evaluated(fluid, expression, inputs)


def operations(fluid, expression):
    def inputs(p):
        corners = np.random.uniform(0, 6, (9, 2))
        boxes = np.hstack([corners, corners + np.random.uniform(2, 8, (9, 2))]).astype("float32")
        counts, sizes = np.int32([4, 5]), np.int32([[40, 50], [30, 20]])
        return {"boxes": p.to_tensor(boxes), "counts": p.to_tensor(counts), "sizes": p.to_tensor(sizes)}

    return evaluated(fluid, expression, inputs)


def model(fluid, expression, size):
    """The same seed gives the same weights under the same names, and the same logits in training."""
    p = importlib.import_module("paddle")
    fluid.default_main_program().random_seed = fluid.default_startup_program().random_seed = 0
    with fluid.dygraph.guard():
        p.seed(5)
        net = eval(expression, {name: getattr(p.vision.models, name) for name in p.vision.models.__all__})
        keys = [(key, value.name, list(value.shape)) for key, value in net.state_dict().items()]
        outputs = listed(net(p.rand([2, 1 if "LeNet" in expression else 3, size, size])))
        return {"keys": zlib.crc32(repr(keys).encode()), **{str(i): sketch(out) for i, out in enumerate(outputs)}}


SHAPES = """
T.resize(x, 8), T.resize(x, (20, 9), 'nearest'), T.resize(x, 12), T.crop(x, 1, 2, 5, 6), T.CenterCrop((5, 6))(x)
T.pad(x, 2, 1), T.pad(x, [1, 2], 0, 'edge'), T.Pad((1, 2, 3, 4), padding_mode='reflect')(x), T.hflip(x), T.vflip(x)
T.rotate(x, 33), T.rotate(x, -70, 'bilinear', True), T.rotate(x, 20, center=(3, 4), fill=1)
T.to_tensor(x), T.ToTensor('HWC')(x), T.Transpose()(x), T.Grayscale()(x), T.to_grayscale(x, 3)
T.Normalize([1.0, 2.0, 3.0], 2.0)(T.to_tensor(x)), T.Resize(4, keys=('image', 'image'))((x, x, np.ones(2)))
[T.RandomResizedCrop(6)(x) for _ in range(3)], T.RandomResizedCrop(6, (1, 1), (3, 4))(x), T.RandomRotation(40)(x)
T.RandomCrop(5, 2)(x), T.RandomCrop((14, 3), pad_if_needed=True)(x), T.RandomCrop((12, 17))(x)
[T.Compose([T.RandomHorizontalFlip(), T.RandomVerticalFlip(0.6)])(x) for _ in range(4)]
"""
COLOURS = """
T.adjust_brightness(x, 1.3), T.adjust_contrast(x, 0.4), T.functional.adjust_saturation(x, 0.6), T.adjust_hue(x, -0.2)
[T.ColorJitter(0.4, 0.4, 0.4, 0.2)(x) for _ in range(2)], T.ColorJitter(hue=(0.1, 0.2))(x)
"""
WARPS = """
T.affine(x, 20, [1, 2], 0.8, [10, -5]), T.RandomAffine(30, (0.1, 0.2), (0.8, 1.2), (-5, 5, 0, 9), 'bilinear')(x)
T.RandomPerspective(1, interpolation='bilinear')(x), T.RandomErasing(1)(x), T.RandomErasing(1, value=[1, 0, 1])(x)
"""
OPS = """
ops.roi_align(w(2, 2, 9, 9), boxes, counts, 2), ops.RoIPool((2, 3), 0.5)(w(2, 2, 9, 9), boxes, counts)
ops.PSRoIPool(2)(w(2, 8, 9, 9), boxes, counts), ops.RoIAlign(3, 0.5)(w(2, 1, 9, 9), boxes, counts, False)
ops.DeformConv2D(2, 3, 2)(w(1, 2, 4, 4), w(1, 8, 3, 3), w(1, 4, 3, 3))
ops.deform_conv2d(w(1, 2, 4, 4), w(1, 8, 3, 3), w(2, 2, 2, 2), w(2), 2, 1)
ops.yolo_box(w(2, 16, 3, 4), sizes, [2, 3, 4, 5], 2, 0.3, 8, iou_aware=True)
ops.nms(boxes), ops.nms(boxes, 0.2, w(9)), ops.nms(boxes, 0.1, w(9), p.arange(9) % 3, [0, 2], 4)
C.distribute_fpn_proposals(boxes, counts, 2, 2, 'min_level', 2, 'max_level', 3, 'refer_level', 3, 'refer_scale', 5)
C.multiclass_nms3(boxes[None], w(1, 3, 9), None, 'score_threshold', 0.2, 'nms_top_k', 5, 'keep_top_k', 6)
C.box_coder(boxes, w(9, 4), boxes[:2], 'code_type', 'encode_center_size'), C.argsort(boxes, 'axis', 0)
C.elementwise_add_(w(2), w(2)), C.sum([w(2), w(2)]), C.relu(w(2)), C.reshape2(w(4), None, 'shape', [2, 2])[0]
C.roi_pool(w(2, 1, 9, 9), boxes, counts, 'pooled_height', 2, 'pooled_width', 2)
"""
LATER_OPS = """
ops.nms(boxes, 0.2, w(9)), ops.matrix_nms(boxes[None], w(1, 3, 9), 0.2, 0.1, 5, 6, return_index=True)
ops.prior_box(w(1, 1, 2, 2), w(1, 1, 8, 8), [2.0], [4.0], [2.0], flip=True), ops.box_coder(boxes, w(9, 4), boxes[:2])
ops.distribute_fpn_proposals(boxes, 2, 3, 3, 5, rois_num=counts)
ops.generate_proposals(w(2, 1, 3, 3), w(2, 4, 3, 3), sizes.astype('float32'), boxes, w(9, 4), return_rois_num=True)
C.matmul(w(2, 3), w(2, 3), False, True), C.add(w(2), w(2)), C.sum(w(2, 3), [1], None, True), C.softmax(w(2, 3), 0)
C.layer_norm(w(2, 3), w(3), w(3), 1e-5, 1), C.topk(w(5), 2, 0, True, True), C.argsort(w(5), 0, True)
C.conv2d(w(1, 2, 3, 3), w(2, 2, 2, 2), [1, 1], [0, 0], 'EXPLICIT', [1, 1], 1, 'NCHW'), C.scale(w(2), 2.0, 1.0, True)
p._legacy_C_ops.scale(w(2), 'scale', 2.0), C.roi_pool(w(2, 1, 9, 9), boxes, counts, 2, 2, 1.0)
"""
MODELS = {
    "LeNet(3)": 28,
    "alexnet(num_classes=0)": 64,
    "vgg11(batch_norm=True, num_classes=0, with_pool=False)": 32,
    "squeezenet1_0(num_classes=3)": 40,
    "squeezenet1_1(num_classes=3)": 32,
    "resnet18(num_classes=3)": 64,
    "resnext50_32x4d(num_classes=3)": 64,
    "mobilenet_v1(scale=0.25, num_classes=3)": 64,
    "mobilenet_v2(scale=0.35, num_classes=3)": 64,
    "mobilenet_v3_small(scale=0.5, num_classes=3)": 64,
    "mobilenet_v3_large(scale=0.35, num_classes=3)": 64,
    "shufflenet_v2_x0_25(num_classes=3)": 64,
    "densenet121(num_classes=3, bn_size=1, dropout=0.1)": 64,
    "googlenet(num_classes=3)": 208,
    "inception_v3(num_classes=3)": 107,
}


def each(function, lines, api, **arguments):
    labels = [*arguments.values(), api]
    return [
        Scenario(function, "_".join([*labels, f"{zlib.crc32(line.encode()):x}"]), api=api, expression=line, **arguments)
        for line in lines.strip().splitlines()
    ]


def proposals(label, **attrs):
    anchors = np.float32([[x, y, x + 6 + side, y + 9 - side] for y in (0, 4) for x in (0, 4, 8) for side in (0, 5)])
    return Case(
        "generate_proposals_v2", label, ("RpnRois", "RpnRoiProbs", "RpnRoisNum"), api="2.3",
        Scores=floats(2, 2, 2, 3), BboxDeltas=floats(2, 8, 2, 3), ImShape=np.float32([[12, 16], [3, 3]]),
        Anchors=anchors.reshape(2, 3, 2, 4), Variances=floats(2, 3, 2, 4, low=0.1), pre_nms_topN=9, post_nms_topN=5,
        nms_thresh=0.5, min_size=4.0, eta=1.0, **attrs,
    )  # fmt: skip


CASES = [
    *(case for kind in ("array", "pil", "tensor") for case in each(transforms, SHAPES, "2.3", kind=kind)),
    *(case for kind in ("array", "pil") for case in each(transforms, COLOURS, "2.3", kind=kind)),
    *each(transforms, COLOURS, "2.6", kind="tensor"),
    *(case for kind in ("array", "pil", "tensor") for case in each(transforms, WARPS, "2.6", kind=kind)),
    *each(operations, OPS, "2.3"),
    *each(operations, LATER_OPS, "2.6"),
    *(
        Scenario(model, expression.partition("(")[0], 2e-3, 2e-3, "2.3", expression=expression, size=size)
        for expression, size in MODELS.items()
    ),
    proposals("in_pixels"),
    proposals("continuous", pixel_offset=False),
    Case(
        "nms",
        "chain",
        "KeepBoxesIdxs",
        api="2.6",
        iou_threshold=0.3,
        Boxes=np.float32([[x, 0, x + 3, 2] for x in range(6)]),
    ),
]
