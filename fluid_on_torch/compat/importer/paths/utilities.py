"""Versions, and the small modules that have nothing to do with tensors."""

ROWS = {
    "paddle": ["compat.modules.version:full_version as __version__,commit as __git_commit__"],
    "paddle.check_import_scipy": ["compat.modules.utilities:check_import_scipy"],
    "paddle.compat": [
        "compat.modules.compat:int_type,long_type,to_text,to_bytes,round,floor_division,get_exception_message"
    ],
    "paddle.fluid": ["compat.modules.version:require_version"],
    "paddle.fluid.annotations": ["compat.modules.utilities:deprecated"],
    "paddle.fluid.framework": ["compat.modules.version:require_version"],
    "paddle.fluid.log_helper": ["compat.modules.utilities:get_logger"],
    "paddle.fluid.wrapped_decorator": ["compat.modules.utilities:wrap_decorator,signature_safe_contextmanager"],
    "paddle.sysconfig": ["compat.modules.utilities:get_include,get_lib"],
    "paddle.utils": ["compat.modules.plot:Ploter", "compat.modules.version:require_version"],
    "paddle.utils.plot": ["compat.modules.plot:PlotData,Ploter"],
    "paddle.version": ["compat.modules.version:full_version,major,minor,patch,rc,istaged,commit,show,mkl,cuda,cudnn"],
}
