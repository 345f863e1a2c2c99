"""Model compression: quantization, pruning and distillation, and the Compressor that schedules them."""
