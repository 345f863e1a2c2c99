"""Arithmetic on boxes: comparing, encoding, decoding and clipping. As in Paddle, none of it has a gradient."""

from __future__ import annotations

import torch
from torch import Tensor

from fluid_on_torch.core.values import Ragged
from fluid_on_torch.ops.detection.geometry import centers_and_sizes, clip_to, decode, original_size
from fluid_on_torch.ops.detection.per_image import check_shape, images_of
from fluid_on_torch.ops.schema.attributes import Floats
from fluid_on_torch.ops.schema.registry import op
from fluid_on_torch.ops.schema.shapes import Meta, Shape, like

ENCODE, DECODE = "encode_center_size", "decode_center_size"


def _iou_shape(X: Meta | Tensor, Y: Meta | Tensor) -> Shape:
    check_shape(X, "X", -1, 4)
    check_shape(Y, "Y", -1, 4)
    return X.shape[0], Y.shape[0]


@op("iou_similarity", shape=_iou_shape, grad=False)
def iou_similarity(X: Tensor, Y: Tensor, *, box_normalized: bool = True) -> Tensor:
    """Intersection over union [m, n] of boxes [m, 4] and [n, 4]."""
    _iou_shape(X, Y)
    pixel, first, second = int(not box_normalized), X.detach().T[:, :, None], Y.detach().T.contiguous()
    width, height = (
        torch.minimum(first[axis + 2], second[axis + 2]).sub_(torch.maximum(first[axis], second[axis]))
        for axis in (0, 1)
    )
    shared = width.add_(pixel).relu_().mul_(height.add_(pixel).relu_())
    areas = [(boxes[2] - boxes[0] + pixel) * (boxes[3] - boxes[1] + pixel) for boxes in (first, second)]
    return shared.div_(torch.add(*areas).sub_(shared).add_(1e-10))


def _coder_shape(PriorBox: Meta, TargetBox: Meta, code_type: str, axis: int) -> Meta:
    if code_type not in (ENCODE, DECODE):
        raise ValueError(f"code_type must be {ENCODE!r} or {DECODE!r}, got {code_type!r}")
    if code_type == ENCODE:
        check_shape(TargetBox, "TargetBox", -1, 4)
        return TargetBox._replace(shape=(TargetBox.shape[0], PriorBox.shape[0], 4))
    if axis not in (0, 1):
        raise ValueError(f"axis must be 0 or 1, got {axis}")
    check_shape(TargetBox, "TargetBox", -1, -1, -1)
    return TargetBox._replace(lod_level=(PriorBox if axis else TargetBox).lod_level)


@op("box_coder", outputs="OutputBox", shape=_coder_shape, grad=False)
def box_coder(
    PriorBox: Ragged,
    TargetBox: Ragged,
    PriorBoxVar: Tensor | None = None,
    *,
    code_type: str = ENCODE,
    box_normalized: bool = True,
    axis: int = 0,
    variance: Floats = (),
) -> Ragged:
    """Encode boxes [n, 4] against priors [m, 4], or decode deltas [n, m, 4] ([m, n, 4] with `axis=1`)."""
    priors, targets, pixel = PriorBox.data, TargetBox.data, int(not box_normalized)
    check_shape(priors, "PriorBox", -1, 4)
    if variance and (PriorBoxVar is not None or len(variance) != 4):
        raise ValueError(f"variance must be 4 numbers, and can't be given with PriorBoxVar; got {list(variance)}")
    spread = priors.new_tensor(variance or (1,) * 4).expand_as(priors) if PriorBoxVar is None else PriorBoxVar
    check_shape(spread, "PriorBoxVar", *priors.shape)
    if code_type == ENCODE:
        # Coordinates go first while computing, because an axis of 2 is too short to vectorise.
        center, size = (part.T.contiguous() for part in centers_and_sizes(priors, pixel))
        low, high = targets[:, :2, None], targets[:, 2:, None]
        deltas = torch.cat([((low + high) / 2 - center) / size, ((high - low + pixel) / size).abs().log()], 1)
        return Ragged((deltas / spread.T.contiguous()).transpose(1, 2), TargetBox.lod)
    check_shape(targets, "TargetBox", *((len(priors), -1) if axis else (-1, len(priors))), 4)
    boxes = decode(priors.unsqueeze(axis), targets * spread.unsqueeze(axis), pixel)
    return Ragged(boxes, (PriorBox if axis else TargetBox).lod)


@op("box_clip", outputs="Output", shape=like("Input"), grad=False)
def box_clip(Input: Ragged, ImInfo: Tensor) -> Tensor:
    """Move boxes [n, ..., 4k] inside their images, at the size that those had before resizing."""
    check_shape(ImInfo, "ImInfo", -1, 3)
    if Input.data.shape[-1] % 4:
        raise ValueError(f"the last size of Input must be a multiple of 4, got {list(Input.data.shape)}")
    sizes = original_size(ImInfo)[images_of(Input, "Input", len(ImInfo)).ids]
    return clip_to(Input.data.flatten(1).unflatten(1, (-1, 4)), sizes[:, None]).reshape(Input.data.shape)


def _assign_shape(PriorBox: Meta, TargetBox: Meta) -> dict[str, Shape]:
    return {"DecodeBox": TargetBox.shape, "OutputAssignBox": PriorBox.shape}


@op(
    "box_decoder_and_assign",
    outputs=("DecodeBox", "OutputAssignBox"),
    shape=_assign_shape,
    lod={"DecodeBox": "TargetBox", "OutputAssignBox": "PriorBox"},
    grad=False,
)
def box_decoder_and_assign(
    PriorBox: Tensor, PriorBoxVar: Tensor, TargetBox: Tensor, BoxScore: Tensor, *, box_clip: float = 4.135
) -> tuple[Tensor, Tensor]:
    """Decode deltas [n, 4 · classes], and pick each row's box for its best class other than the background, 0."""
    check_shape(PriorBox, "PriorBox", len(BoxScore), 4)
    check_shape(PriorBoxVar, "PriorBoxVar", 4)
    check_shape(TargetBox, "TargetBox", len(BoxScore), 4 * BoxScore.shape[1])
    boxes = decode(PriorBox[:, None], TargetBox.unflatten(1, (-1, 4)) * PriorBoxVar, max_log_growth=box_clip)
    best = torch.cat([torch.full_like(BoxScore[:, :1], -1), BoxScore[:, 1:]], 1).argmax(1, keepdim=True)
    return boxes.flatten(1), torch.where(best > 0, boxes.take_along_dim(best[:, :, None], 1)[:, 0], PriorBox)


@op("polygon_box_transform", outputs="Output", shape=like("Input"), lod=None, grad=False)
def polygon_box_transform(Input: Tensor) -> Tensor:
    """EAST's corner offsets [n, 2k, height, width] as coordinates: 4 · the cell's x or y, less the offset."""
    if Input.ndim != 4 or Input.shape[1] % 2:
        raise ValueError(f"Input must be [batch, an even number, height, width], got {list(Input.shape)}")
    y, x = (torch.arange(size, dtype=Input.dtype, device=Input.device) for size in Input.shape[2:])
    return (4 * torch.stack(torch.meshgrid(x, y, indexing="xy")) - Input.unflatten(1, (-1, 2))).flatten(1, 2)
