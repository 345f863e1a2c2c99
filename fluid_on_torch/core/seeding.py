"""The seed that new Programs start with. `run --seed` sets it, and seeds torch too."""

from __future__ import annotations

import os

import torch

ENVIRONMENT_VARIABLE = "FLUID_ON_TORCH_SEED"

program_seed = int(os.environ.get(ENVIRONMENT_VARIABLE) or 0)
if os.environ.get(ENVIRONMENT_VARIABLE):
    torch.manual_seed(program_seed)
