"""Versions, and the small modules that have nothing to do with tensors."""

ROWS = {
    "paddle": ["compat.version:full_version as __version__,commit as __git_commit__"],
    "paddle.check_import_scipy": ["compat.utilities:check_import_scipy"],
    "paddle.compat": ["compat.text:int_type,long_type,to_text,to_bytes,round,floor_division,get_exception_message"],
    "paddle.fluid": ["compat.version:require_version"],
    "paddle.fluid.annotations": ["compat.utilities:deprecated"],
    "paddle.fluid.framework": ["compat.version:require_version"],
    "paddle.fluid.log_helper": ["compat.utilities:get_logger"],
    "paddle.fluid.wrapped_decorator": ["compat.utilities:wrap_decorator,signature_safe_contextmanager"],
    "paddle.sysconfig": ["compat.utilities:get_include,get_lib"],
    "paddle.utils": ["compat.plot:Ploter", "compat.version:require_version"],
    "paddle.utils.plot": ["compat.plot:PlotData,Ploter"],
    "paddle.version": ["compat.version:full_version,major,minor,patch,rc,istaged,commit,show,mkl,cuda,cudnn"],
}
