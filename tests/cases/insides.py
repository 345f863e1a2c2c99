"""The rules in which Paddle 2.3 and 2.6 differ in training, and the private parts of `paddle.nn` that projects use."""

import importlib

from casebook import Scenario


def optimizer_groups(fluid, kind):
    p, results = importlib.import_module("paddle"), {}
    settings = [{}, {"weight_decay": 0.3}, *([{"coeff": 0.2}, {"beta1": 0.1}] if kind == "AdamW" else [])]
    with fluid.dygraph.guard():
        for group in settings:
            attr = p.ParamAttr(initializer=p.nn.initializer.Constant(1.0), regularizer=p.regularizer.L2Decay(0.7))
            weight = p.create_parameter([1], "float32", attr=attr)
            optimizer = getattr(p.optimizer, kind)(0.1, parameters=[{"params": [weight], **group}], weight_decay=0.5)
            for factor in (1, -2):
                (weight * factor).sum().backward()
                optimizer.step()
                optimizer.clear_grad()
            results[str(group)] = weight.numpy()
    return results


def plain_tensor_is_trained(fluid):
    p, results = importlib.import_module("paddle"), {}
    with fluid.dygraph.guard():
        for kind in ("SGD", "Momentum", "Adam", "AdamW"):
            x = p.to_tensor([1.0, -2.0], stop_gradient=False)
            optimizer = getattr(p.optimizer, kind)(0.1, parameters=[x])
            for _ in range(2):
                (x * x).sum().backward()
                optimizer.step()
                optimizer.clear_grad()
            results[kind] = x.numpy()
    return results


def ignored_labels(fluid):
    p = importlib.import_module("paddle")
    with fluid.dygraph.guard():
        loss = p.nn.functional.cross_entropy
        return {str(i): loss(p.zeros([2, 3]), p.to_tensor([0, i]), ignore_index=i).numpy() for i in (-100, -1, 255)}


def resumed_cosine(fluid):
    schedule, rates = importlib.import_module("paddle").optimizer.lr.CosineAnnealingDecay(0.1, 5, 0.01, 2), []
    for _ in range(14):
        rates.append(schedule())
        schedule.step()
    schedule.step(3)
    return {"rates": [*rates, schedule()]}


def frozen_norms(fluid):
    p = importlib.import_module("paddle")
    with fluid.dygraph.guard():
        attrs = p.ParamAttr(trainable=False), p.ParamAttr(learning_rate=0.0), p.ParamAttr()
        return {
            "batch": [p.nn.BatchNorm2D(2, weight_attr=attr).weight.stop_gradient for attr in attrs],
            "group": [p.nn.GroupNorm(1, 2, bias_attr=attr).bias.stop_gradient for attr in attrs],
        }


def private_bases(fluid):
    p = importlib.import_module("paddle")
    layer = p.nn.layer

    class Doubled(layer.conv._ConvNd):
        def forward(self, x):
            window = self._stride, self._updated_padding, self._padding_algorithm, self._dilation, self._groups
            layout = self._data_format, self._channel_dim, self._op_type, self._use_cudnn
            return p.nn.functional.conv._conv_nd(x, self.weight * 2, self.bias, *window, *layout)

    class AnyRank(layer.norm._BatchNormBase):
        def _check_input_dim(self, x):
            pass

        _check_data_format = _check_input_dim

    with fluid.dygraph.guard():
        p.seed(2)
        out = AnyRank(3)(Doubled(2, 3, 2, False, 2, 2, [1, 0])(p.rand([1, 2, 4, 4])))
        kinds = [(p.nn.Conv2DTranspose, layer.conv._ConvNd), (p.nn.InstanceNorm2D, layer.norm._InstanceNormBase)]
        return {
            "out": out.numpy(),
            "bases": [issubclass(*pair) for pair in [*kinds, (p.nn.LSTM, layer.rnn.RNNBase)]],
            "by name": vars(layer.activation)["ReLU"] is p.nn.ReLU,
            "clip": p.nn.clip.ClipGradByGlobalNorm is p.nn.ClipGradByGlobalNorm,
        }


def slope_at_zero(fluid):
    p = importlib.import_module("paddle")
    with fluid.dygraph.guard():
        x = p.to_tensor([-1.0, 0.0, 1.0], stop_gradient=False)
        p.nn.functional.leaky_relu(x, 0.2).sum().backward()
        return {"slopes": x.grad.numpy()}


def own_wrapper(fluid):
    """An op that a project appends itself has its release's rule, here that a remainder has the divisor's sign."""
    x, y = (fluid.layers.fill_constant([1], "int64", value) for value in (-7, 3))
    helper = fluid.layer_helper.LayerHelper("remainder")
    out = helper.create_variable_for_type_inference("int64")
    helper.append_op(type="elementwise_mod", inputs={"X": x, "Y": y}, outputs={"Out": out})
    return {"out": fluid.Executor().run(fetch_list=[out])[0]}


def own_transformer_parts(fluid):
    p = importlib.import_module("paddle")
    inside = p.nn.layer.transformer
    with fluid.dygraph.guard():
        p.seed(2)
        layer, x = p.nn.TransformerEncoderLayer(4, 2, 8, 0.0), p.rand([1, 3, 4])
        attrs = inside._convert_param_attr_to_list(p.ParamAttr("w"), 2)
        return {
            "heads": [part.numpy() for part in layer.self_attn._prepare_qkv(x, x, x, None)],
            "twin": type(layer)(**layer._config)(x).numpy(),
            "mask": inside._convert_attention_mask(p.to_tensor([True, False]), x.dtype).numpy(),
            "names": [attr.name for attr in attrs],
            "settings": [p.nn.LeakyReLU(0.25)._negative_slope, p.nn.MaxPool2D(2).ksize, layer.self_attn.kdim],
            "padding": str(p.nn.functional.conv._update_padding_nd("same", False, 2)),
            "first": sorted(p.utils.download._get_unique_endpoints(["b:2", "a:2", "a:1"])),
            "seed": fluid.core.default_cpu_generator().initial_seed(),
        }


def tiny_log1p(fluid):
    p = importlib.import_module("paddle")
    with fluid.dygraph.guard():
        return {"scaled": p.log1p(p.to_tensor([2e-7, 1e-9])).numpy() * 1e7}


def for_both(function, label="", **arguments):
    return [Scenario(function, f"{label}{api}", api=api, **arguments) for api in ("2.3", "2.6")]


CASES = [
    *(case for kind in ("SGD", "Momentum", "Adam", "AdamW") for case in for_both(optimizer_groups, kind, kind=kind)),
    *(case for function in (plain_tensor_is_trained, ignored_labels, frozen_norms) for case in for_both(function)),
    *for_both(resumed_cosine),
    *for_both(slope_at_zero),
    *for_both(tiny_log1p),
    Scenario(own_transformer_parts, api="2.3"),
    Scenario(own_wrapper, api="2.3"),
    Scenario(private_bases, api="2.3"),
]
