"""softmax(q @ k.T * scale + mask) @ v, with dropout, as the one call that torch has for it."""

from __future__ import annotations

import math

from fluid_on_torch.port.exporting.draft import Site
from fluid_on_torch.port.exporting.naming import call, literal

_PRODUCTS = "matmul matmul_v2"


def _transposes(product: Site) -> tuple[bool, bool]:
    given = product.step.keywords
    return bool(given.get("transpose_X") or given.get("trans_x")), bool(
        given.get("transpose_Y") or given.get("trans_y")
    )


def _unscaled(site: Site, slot: str) -> tuple[Site, str, float]:
    """The op and the slot that hold a value before it was multiplied by a number, and that number."""
    scale = site.maker(slot, "scale")
    if scale and not scale.attr("bias") and not scale.nodes("ScaleTensor"):
        return scale, "X", scale.attr("scale")
    return site, slot, 1.0


def attention(site: Site) -> str | None:
    """The source for the last product of an attention, or None if this product is not one."""
    if _transposes(site) != (False, False) or site.step.keywords.get("alpha", 1) != 1 or len(site.shape("X")) < 3:
        return None
    dropout, share = site.maker("X", "dropout"), 0.0
    if dropout:
        if dropout.attr("dropout_implementation") != "upscale_in_train" or dropout.attr("axis"):
            return None
        share = dropout.attr("dropout_prob") * dropout.follows_mode
    softmax = (dropout or site).maker("X", "softmax")
    if not softmax or softmax.attr("axis") not in (-1, len(site.shape("X")) - 1):
        return None
    masking = softmax.maker("X", "elementwise_add")
    if masking and (len(masking.shape("Y")) != len(masking.shape("X")) or masking.shape("X") != site.shape("X")):
        return None
    user, slot, after = _unscaled(masking or softmax, "X")
    product = user.maker(slot, _PRODUCTS)
    if not product or _transposes(product) != (False, True):
        return None
    if not product.shape("X")[:-2] == product.shape("Y")[:-2] == site.shape("Y")[:-2]:
        return None
    queries, slot, before = _unscaled(product, "X")
    scale = before * product.step.keywords.get("alpha", 1) * after
    site.is_random = bool(share)
    return call(
        "F.scaled_dot_product_attention",
        *(queries[slot], product["Y"], site["Y"], *([masking["Y"]] if masking else [])),
        dropout_p=f"{literal(share)} * self.training" if share else None,
        scale=None if math.isclose(scale, product.shape("X")[-1] ** -0.5, rel_tol=1e-6) else float(scale),
    )
