"""Ops over batches of sequences, which lie end to end in a tensor's rows or are padded to one length."""

from fluid_on_torch.ops.sequence import (
    crf,
    ctc,
    cudnn_rnn,
    edit_distance_chunk_eval,
    gru,
    layout,
    lstm,
    pooling,
    rnn_steps,
    sequence_conv,
    text_matching,
)
