"""The element types under their 2.x names. They have a module of their own because one of them is called `bool`."""

from fluid_on_torch.core.dtypes import VarType

dtype = VarType
bool, uint8 = VarType.BOOL, VarType.UINT8
int8, int16, int32, int64 = VarType.INT8, VarType.INT16, VarType.INT32, VarType.INT64
float16, bfloat16, float32, float64 = VarType.FP16, VarType.BF16, VarType.FP32, VarType.FP64
complex64, complex128 = VarType.COMPLEX64, VarType.COMPLEX128
