"""YOLOv3's head and loss, and RetinaNet's focal loss."""

from __future__ import annotations

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from fluid_on_torch.ops.detection.per_image import check_shape, widened
from fluid_on_torch.ops.schema.attributes import Ints
from fluid_on_torch.ops.schema.registry import op
from fluid_on_torch.ops.schema.shapes import Meta, like, product
from fluid_on_torch.ops.utils.segments import check_range


def _check_head(X: Meta | Tensor, anchors: Ints, used: int, class_num: int, extra: int = 0) -> None:
    if not anchors or len(anchors) % 2:
        raise ValueError(f"anchors must be pairs of a width and a height, got {list(anchors)}")
    if class_num <= 0:
        raise ValueError(f"class_num must be positive, got {class_num}")
    check_shape(X, f"X, for {used} anchors and {class_num} classes,", -1, used * (5 + extra + class_num), -1, -1)


def _predictions(head: Tensor, anchors: Tensor, scale: float) -> tuple[Tensor, Tensor]:
    """Centers in cells and sizes in pixels, both [n, anchors, 2, h, w], of a head [n, anchors, 5 + classes, h, w]."""
    y, x = (torch.arange(size, dtype=head.dtype, device=head.device) for size in head.shape[3:])
    cells = torch.stack(torch.meshgrid(x, y, indexing="xy"))
    centers = cells + head[:, :, :2].sigmoid() * scale - (scale - 1) / 2
    return centers, head[:, :, 2:4].exp() * anchors[:, :, None, None]


def _box_shape(X: Meta | Tensor, anchors: Ints, class_num: int, iou_aware: bool) -> dict[str, Meta]:
    _check_head(X, anchors, len(anchors) // 2, class_num, iou_aware)
    count = product((len(anchors) // 2, *X.shape[2:]))
    return {"Boxes": Meta((X.shape[0], count, 4)), "Scores": Meta((X.shape[0], count, class_num))}


@op("yolo_box", outputs=("Boxes", "Scores"), shape=_box_shape, lod=None, grad=False)
def yolo_box(
    X: Tensor,
    ImgSize: Tensor,
    *,
    class_num: int,
    anchors: Ints = (),
    downsample_ratio: int = 32,
    conf_thresh: float = 0.01,
    clip_bbox: bool = True,
    scale_x_y: float = 1.0,
    iou_aware: bool = False,
    iou_aware_factor: float = 0.5,
    rectangular: bool = False,
) -> tuple[Tensor, Tensor]:
    """Boxes [n, anchors · h · w, 4] in the pixels of ImgSize, and class scores. Both are 0 where confidence is low.

    Paddle 1.8 measures both axes by the grid's height. With `rectangular`, as in 2.x, x is measured by its width.
    """
    _box_shape(X, anchors, class_num, iou_aware)
    check_shape(ImgSize, "ImgSize", len(X), 2)
    count, (height, width) = len(anchors) // 2, X.shape[2:]
    head = X[:, count * iou_aware :].unflatten(1, (count, -1))
    confidence = head[:, :, 4:5].sigmoid()
    if iou_aware:
        confidence = confidence ** (1 - iou_aware_factor) * X[:, :count, None].sigmoid() ** iou_aware_factor
    centers, sizes = _predictions(head, X.new_tensor(anchors).view(-1, 2), scale_x_y)
    image = ImgSize.flip(1).to(X.dtype)[:, None, :, None, None]
    cell = image / X.new_tensor([width if rectangular else height, height])[:, None, None]
    centers, halves = centers * cell, sizes * (cell / (2 * downsample_ratio))
    low, high = centers - halves, centers + halves
    boxes = torch.cat([low.clamp(min=0), torch.minimum(high, image - 1)] if clip_bbox else [low, high], 2)
    unsure = confidence < conf_thresh
    scores = head[:, :, 5:].sigmoid() * confidence.masked_fill(unsure, 0)
    return boxes.masked_fill(unsure, 0).movedim(2, -1).flatten(1, 3), scores.movedim(2, -1).flatten(1, 3)


def _ignored(centers: Tensor, sizes: Tensor, image: Tensor, objects: Tensor, threshold: float) -> Tensor:
    """Which predictions [n, 2, cells] overlap one of their image's `objects` [k, 4] by more than `threshold`."""
    center, size = objects[:, :2, None], objects[:, 2:, None]
    low = (centers - sizes / 2)[image].clamp_(min=center - size / 2)
    sides = (centers + sizes / 2)[image].clamp_(max=center + size / 2).sub_(low).relu_()
    shared = sides[:, 0] * sides[:, 1]
    shares = shared / (sizes.prod(1)[image] + size.prod(1) - shared)
    near = torch.zeros_like(centers[:, 0]).index_add_(0, image, (shares > threshold).to(centers.dtype))
    return (near > 0) | (threshold < 0)


def _loss_shape(
    X: Meta | Tensor, GTBox: Meta | Tensor, GTLabel: Meta | Tensor, anchors: Ints, anchor_mask: Ints, class_num: int
) -> dict[str, Meta]:
    _check_head(X, anchors, len(anchor_mask), class_num)
    if not all(0 <= index < len(anchors) // 2 for index in anchor_mask):
        raise ValueError(f"anchor_mask must choose among {len(anchors) // 2} anchors, got {list(anchor_mask)}")
    check_shape(X, "X, whose grid must be square,", -1, -1, -1, X.shape[2])
    check_shape(GTBox, "GTBox", X.shape[0], -1, 4)
    check_shape(GTLabel, "GTLabel", *GTBox.shape[:2])
    return {
        "Loss": Meta(X.shape[:1]),
        "ObjectnessMask": Meta((X.shape[0], len(anchor_mask), *X.shape[2:])),
        "GTMatchMask": Meta(GTBox.shape[:2], torch.int32),
    }


def _cross_entropy(logits: Tensor, targets: Tensor) -> Tensor:
    return F.binary_cross_entropy_with_logits(logits, targets, reduction="none")


@op(
    "yolov3_loss",
    outputs=("Loss", "ObjectnessMask", "GTMatchMask"),
    shape=_loss_shape,
    lod=None,
    grad=("X",),
    grad_reads=("X", "GTBox", "GTLabel", "GTScore", "ObjectnessMask", "GTMatchMask"),
)
def yolov3_loss(
    X: Tensor,
    GTBox: Tensor,
    GTLabel: Tensor,
    GTScore: Tensor | None = None,
    *,
    class_num: int,
    anchors: Ints = (),
    anchor_mask: Ints = (),
    downsample_ratio: int = 32,
    ignore_thresh: float = 0.7,
    use_label_smooth: bool = True,
    scale_x_y: float = 1.0,
) -> tuple[Tensor, Tensor, Tensor]:
    """Each image's loss for objects GTBox [n, b, 4], as normalized (center, size), of which the empty are padding.

    Also each prediction's target (a score, 0, or -1 if it is ignored), and each object's place in `anchor_mask`.
    """
    _loss_shape(X, GTBox, GTLabel, anchors, anchor_mask, class_num)
    head = widened(X).unflatten(1, (len(anchor_mask), -1))
    side = X.shape[2]
    pixels, boxes = downsample_ratio * side, GTBox.detach().to(head.dtype)
    sizes = head.new_tensor(anchors).view(-1, 2)
    image, number = (boxes[:, :, 2:] >= 1e-6).all(2).nonzero(as_tuple=True)
    objects = boxes[image, number]
    predicted = _predictions(head.detach(), sizes[list(anchor_mask)], scale_x_y)
    centers, extents = (part.transpose(1, 2).flatten(2) for part in predicted)
    objectness = _ignored(centers / side, extents / pixels, image, objects, ignore_thresh).to(head.dtype).neg_()

    # An object belongs to the anchor most like it in shape, which may be another head's.
    shared = torch.minimum(objects[:, None, 2:], sizes / pixels).prod(2)
    best = (shared / ((sizes / pixels).prod(1) + objects[:, 2:].prod(1, True) - shared)).float().argmax(1)
    places = [list(anchor_mask).index(index) if index in anchor_mask else -1 for index in range(len(sizes))]
    anchor = best.new_tensor(places)[best]
    matches = torch.full(boxes.shape[:2], -1, dtype=torch.int32, device=X.device)
    matches[image, number] = anchor.int()
    own = (anchor >= 0).nonzero()[:, 0]
    image, number, objects, best, anchor = (part[own] for part in (image, number, objects, best, anchor))

    corner = (objects[:, :2] * side).long()
    cell = corner[:, 1] * side + corner[:, 0]
    check_range(cell, side**2, "the grid cells of GTBox, whose centers are fractions of the image,")
    score = torch.ones_like(objects[:, 0]) if GTScore is None else GTScore.detach()[image, number].to(head.dtype)
    spot = anchor * side**2 + cell
    last = ~((image[:, None] == image) & (spot[:, None] == spot)).triu(1).any(1)
    objectness[image[last], spot[last]] = score[last]

    # Objects that share a prediction all add to the loss, but Paddle's gradient is the last one's alone.
    chosen = head[image, anchor, :, cell // side, cell % side]
    chosen = torch.where(last[:, None], chosen, chosen.detach())
    error = chosen[:, 2:4] - (objects[:, 2:] * pixels / sizes[best]).log()
    location = _cross_entropy(chosen[:, :2], objects[:, :2] * side - corner) + torch.where(error > 0, error, -error)
    smoothing = min(1 / class_num, 1 / 40) if use_label_smooth else 0
    is_label = GTLabel[image, number, None] == torch.arange(class_num, device=X.device)
    classes = _cross_entropy(chosen[:, 5:], is_label.to(head.dtype) * (1 - 2 * smoothing) + smoothing)
    per_object = (location.sum(1) * (2 - objects[:, 2:].prod(1)) + classes.sum(1)) * score

    positive = objectness > 1e-5
    weights = torch.where(positive, objectness, objectness > -0.5)
    loss = (_cross_entropy(head[:, :, 4].flatten(1), positive.to(head.dtype)) * weights).sum(1)
    mask = objectness.unflatten(1, (-1, side, side))
    return loss.index_add(0, image, per_object).to(X.dtype), mask.to(X.dtype), matches


_LOG_TINY = math.log(torch.finfo(torch.float32).tiny)


@op("sigmoid_focal_loss", shape=like("X"), grad=("X",))
def sigmoid_focal_loss(X: Tensor, Label: Tensor, FgNum: Tensor, *, gamma: float = 2.0, alpha: float = 0.25) -> Tensor:
    """-alpha · (1 - p)^gamma · log p / FgNum for logits [n, classes]. Labels count from 1; 0 is none, -1 is ignored."""
    check_shape(X, "X", -1, -1)
    check_shape(Label, "Label", len(X), 1)
    positive = Label == torch.arange(1, X.shape[1] + 1, device=X.device)
    logits = torch.where(positive, X, -X)
    log_right = F.logsigmoid(logits)
    # Paddle floors a positive's probability in the loss, yet goes on pulling it up.
    log_right = log_right + (_LOG_TINY - log_right.detach()).relu() * positive
    scale = (Label != -1).to(X.dtype) / FgNum.flatten()[:1].clamp(min=1)
    return (
        torch.where(positive, -alpha * scale, (alpha - 1) * scale) * (gamma * F.logsigmoid(-logits)).exp() * log_right
    )
