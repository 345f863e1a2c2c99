"""The layers of fluid, a file per family. Each lists its public names in `__all__`."""

import fluid_on_torch.runtime  # Registers the ops that own blocks or have effects.
from fluid_on_torch.layers.readers import *
