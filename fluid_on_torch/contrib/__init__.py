"""Mixed precision, sparsity, quantization, compression and extra layers."""
