"""Parameters, checkpoints and inference models, in Paddle's own formats."""

from fluid_on_torch.io.files.checkpoints import load, load_program_state, save, set_program_state
from fluid_on_torch.io.files.models import (
    append_fetch_ops,
    load_inference_model,
    prepend_feed_ops,
    save_inference_model,
)
from fluid_on_torch.io.files.variables import (
    _clone_var_in_block_,
    _get_valid_program,
    get_parameter_value,
    get_parameter_value_by_name,
    get_program_parameter,
    get_program_persistable_vars,
    is_belong_to_optimizer,
    is_parameter,
    is_persistable,
    load_params,
    load_persistables,
    load_vars,
    save_params,
    save_persistables,
    save_vars,
)
