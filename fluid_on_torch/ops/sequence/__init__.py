"""Ops over batches of sequences, which lie end to end in a tensor's rows or are padded to one length."""
