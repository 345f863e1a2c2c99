"""Recording runs, and holding one against another. Importing this imports neither torch nor NumPy."""

from fluid_on_torch.compare.api import assert_matches, compare, save_baseline
from fluid_on_torch.compare.comparison import Comparison
from fluid_on_torch.compare.recorder import record
from fluid_on_torch.compare.recording import Recording, RecordingError

__all__ = ["Comparison", "Recording", "RecordingError", "assert_matches", "compare", "record", "save_baseline"]
