"""Program descriptions, model files and the predictor."""

ROWS = {
    "paddle.fluid.core": ["framework.descs:BlockDesc,OpDesc,ProgramDesc,VarDesc"],
}
ALIASES = {"paddle.fluid.core_avx": "paddle.fluid.core", "paddle.fluid.core_noavx": "paddle.fluid.core"}
