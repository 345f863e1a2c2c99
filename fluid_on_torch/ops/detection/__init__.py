"""Object detection. A box is (left, top, right, bottom), and a LoD says which image each box belongs to.

Boxes in pixels include their last pixel, so their width is `right - left + 1`. Normalized boxes have no such 1.
Ops that select boxes, and so have no gradient and no fixed shape, run in NumPy on the host.
"""

from fluid_on_torch.ops.detection import (
    bipartite_match,
    boxes,
    deformable_roi,
    geometry,
    masks,
    mean_average_precision,
    nms,
    per_image,
    prior_box,
    proposals,
    roi_pool,
    target_assign,
    yolo_focal_loss,
)
