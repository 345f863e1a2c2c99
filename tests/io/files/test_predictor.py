"""The predictor, under its 1.x and 2.x names."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from paddle import fluid, inference
from paddle.fluid import core

A, B = np.array([[1, 2]], "float32"), np.array([[10, 30]], "float32")


@pytest.fixture
def config(fresh_state):
    """A model of 2 * a - b."""
    a, b = fluid.data("a", [1, 2]), fluid.data("b", [1, 2])
    weight = fluid.layers.create_parameter([1], "float32", default_initializer=fluid.initializer.Constant(2))
    executor = fluid.Executor(fluid.CPUPlace())
    with fluid.scope_guard(fluid.Scope()):
        executor.run(fluid.default_startup_program())
        fluid.io.save_inference_model("m", ["a", "b"], a * weight - b, executor, params_filename="values")
    return core.AnalysisConfig("m/__model__", "m/values")


def predict(config, *tensors):
    return core.create_paddle_predictor(config).run(list(tensors))[0].as_ndarray().tolist()


def test_inputs_go_by_position_unless_names_are_asked_for(config):
    swapped = core.PaddleTensor(B, "b"), core.PaddleTensor(A, "a")
    assert predict(config, *swapped) == [[19, 58]]
    config.switch_specify_input_names()
    assert predict(config, *swapped) == [[-8, -26]]
    assert fluid.global_scope().local_var_names() == []
    with pytest.raises(ValueError, match=r"takes \['a', 'b'\], got \['b'\]"):
        predict(config, swapped[0])


def test_a_tensor_filled_field_by_field_and_a_native_config(config):
    tensor, native = core.PaddleTensor(), core.NativeConfig()
    tensor.shape, tensor.dtype, tensor.data = [2, 2], core.PaddleDType.FLOAT32, core.PaddleBuf([1, 2, 3, 4])
    native.prog_file, native.param_file = config.prog_file(), config.params_file()
    (result,) = core.create_paddle_predictor(native).run([tensor, tensor])
    assert (result.name, result.shape) == ("save_infer_model/scale_0.tmp_0", [2, 2])
    assert result.data.float_data() == [1, 2, 3, 4]
    tensor.shape = [3]
    with pytest.raises(ValueError, match=r"shape \[3\] and 4 elements"):
        predict(native, tensor, tensor)


def test_a_model_in_memory(config):
    program, values = Path("m/__model__").read_bytes(), Path("m/values").read_bytes()
    config = core.AnalysisConfig()
    config.set_model_buffer(program, len(program), values, len(values))
    assert predict(config, core.PaddleTensor(A), core.PaddleTensor(B)) == [[-8, -26]]


def test_handles_keep_their_own_copies_and_lod(config):
    predictor = inference.create_predictor(config)
    a, b = map(predictor.get_input_handle, predictor.get_input_names())
    out, array = predictor.get_output_handle(*predictor.get_output_names()), A.copy()
    a.copy_from_cpu(array)
    with pytest.raises(ValueError, match="b has no value yet"):
        predictor.run()
    array[:] = 0
    a.set_lod([[0, 1]])
    b.copy_from_cpu(B)
    predictor.run()
    assert (out.copy_to_cpu().tolist(), out.lod(), out.type()) == ([[-8, -26]], [[0, 1]], inference.DataType.FLOAT32)
    a.set_lod([[0, 5]])
    with pytest.raises(ValueError, match="LoD of the input a"):
        predictor.run()
    with fluid.dygraph.guard():
        (result,) = predictor.clone().run([fluid.dygraph.to_variable(B), fluid.dygraph.to_variable(A)])
        assert result.numpy().tolist() == [[19, 58]]


def test_clones_serve_threads(config):
    pool = inference.PredictorPool(config, 4)

    def serve(index):
        predictor, results = pool.retrieve(index), []
        for step in range(50):
            predictor.get_input_tensor("a").copy_from_cpu(A * index)
            predictor.get_input_tensor("b").copy_from_cpu(B * step)
            predictor.zero_copy_run()
            results.append(predictor.get_output_tensor(*predictor.get_output_names()).copy_to_cpu().tolist())
        return results

    with ThreadPoolExecutor(4) as threads:
        served = list(threads.map(serve, range(4)))
    assert served == [[(2 * A * index - B * step).tolist() for step in range(50)] for index in range(4)]


def test_settings_that_would_change_results_are_not_passed_over(config):
    config.enable_mkldnn()
    config.switch_ir_optim(False)
    assert (config.mkldnn_enabled(), config.ir_optim()) == (True, False)
    with pytest.warns(UserWarning, match="not in Half"):
        config.enable_tensorrt_engine(precision_mode=config.Precision.Half)
    with pytest.raises(NotImplementedError, match="quantizing"):
        config.enable_quantizer()
