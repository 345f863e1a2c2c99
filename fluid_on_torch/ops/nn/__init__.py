"""Activations, convolutions, pooling, normalization and embeddings."""

from fluid_on_torch.ops.nn import (
    activation,
    conv,
    dropout,
    embedding,
    grid_sample,
    interpolate,
    lrn_spectral_norm,
    norm,
    pool,
    sync_batch_norm,
    vision,
)
