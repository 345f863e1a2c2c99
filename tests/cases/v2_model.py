"""`paddle.Model` with its callbacks, PyLayer and beam search, on seeded runs."""

import contextlib
import importlib
import tempfile

import numpy as np
from casebook import Scenario

from cases.v2 import draw, dygraph


def examples(paddle, count=10):
    class Examples(paddle.io.Dataset):
        def __len__(self):
            return count

        def __getitem__(self, index):
            return draw(4, seed=index), np.array([index % 3])

    return Examples()


def classifier(paddle, rate):
    nn, spec = paddle.nn, paddle.static.InputSpec
    network = nn.Sequential(nn.Linear(4, 6, bias_attr=False), nn.BatchNorm1D(6), nn.Dropout(0.2), nn.Linear(6, 3))
    model = paddle.Model(network, spec([None, 4], "float32", "x"), spec([None, 1], "int64", "label"))
    optimizer = paddle.optimizer.Adam(rate, parameters=model.parameters())
    model.prepare(optimizer, nn.CrossEntropyLoss(), paddle.metric.Accuracy((1, 2)))
    return model


def fitting(fluid, eager, **options):
    paddle, events, figures = importlib.import_module("paddle"), [], []

    class Watcher(paddle.callbacks.Callback):
        def on_train_batch_end(self, step, logs=None):
            events.append("train {step} {batch_size}".format(**logs))
            figures.append([logs["loss"][0], logs["acc_top1"], logs["acc_top2"]])

        def on_eval_end(self, logs=None):
            events.append("eval")
            figures.append([logs["loss"][0], logs["acc_top1"], logs["acc_top2"]])

    with dygraph(fluid) if eager else contextlib.nullcontext(), tempfile.TemporaryDirectory() as folder:
        paddle.seed(5)
        callbacks, rate = [Watcher()], paddle.optimizer.lr.StepDecay(0.05, 2, 0.5)
        if options.pop("monitored", False):
            rate = 0.05
            callbacks.append(paddle.callbacks.ReduceLROnPlateau("acc_top1", 0.5, 1, 0, cooldown=1))
            callbacks.append(paddle.callbacks.EarlyStopping("acc_top1", patience=3, verbose=0))
        model, data = classifier(paddle, rate), examples(paddle)
        model.fit(data, examples(paddle, 6), 4, verbose=0, callbacks=callbacks, save_dir=folder, **options)
        final = model.evaluate(data, 5, verbose=0)
        model.load(folder + "/0")
        return {
            "events": events,
            "figures": np.float32(figures),
            "final": np.float32([final["loss"][0], final["acc_top2"]]),
            "first checkpoint": model.predict(data, 3, stack_outputs=True, verbose=0)[0],
            "resumed": [model.train_batch([draw(4, 4)], [np.int64([[0], [1], [2], [1]])])[0] for _ in range(2)],
        }


def sizes(fluid):
    with dygraph(fluid) as paddle:
        nn = paddle.nn
        blocks = nn.Conv2D(2, 4, 3, groups=2), nn.LeakyReLU(), nn.AvgPool2D(2), nn.Conv2DTranspose(4, 2, 2)
        network = nn.Sequential(*blocks, nn.AdaptiveAvgPool2D(2), nn.Flatten(), nn.Linear(8, 3))
        counts = paddle.summary(network, (None, 2, 8, 8)), paddle.summary(nn.LSTM(3, 4), input=paddle.ones([1, 2, 3]))
        return {"counts": [list(x.values()) for x in counts], "flops": paddle.flops(network, [2, 2, 8, 8])}


def quantized(fluid):
    with dygraph(fluid) as paddle:
        nn, quant = paddle.nn, importlib.import_module("paddle.nn.quant.quant_layers")
        paddle.seed(4)
        kinds = {"weight_quantize_type": "channel_wise_abs_max", "activation_quantize_type": "moving_average_abs_max"}
        network = nn.Sequential(
            quant.QuantizedConv2D(nn.Conv2D(2, 3, 2), 4, 5, **kinds),
            quant.MAOutputScaleLayer(quant.QuantizedConv2DTranspose(nn.Conv2DTranspose(3, 2, 2))),
            quant.FakeQuantMAOutputScaleLayer(quant.QuantizedLinear(nn.Linear(4, 2), 3)),
        )
        optimizer = paddle.optimizer.SGD(0.1, network.parameters())
        for seed in range(2):
            network(paddle.to_tensor(draw(2, 2, 4, 4, seed=seed))).square().mean().backward()
            optimizer.step()
            optimizer.clear_grad()
        network.eval()
        found = {"out": network(paddle.to_tensor(draw(1, 2, 4, 4))).numpy()}
        return dict(found, **{key: value.numpy() for key, value in network.state_dict().items()})


def py_layer(fluid):
    with dygraph(fluid) as paddle:

        class Rounded(paddle.autograd.PyLayer):
            @staticmethod
            def forward(ctx, x, factor, shift):
                ctx.save_for_backward(x)
                ctx.factor = factor
                return (x * factor).round() + shift, x * x

            @staticmethod
            def backward(ctx, first, second):
                return first * ctx.factor + second * ctx.saved_tensor()[0], first.sum(0)

        x, shift = (paddle.to_tensor(values, stop_gradient=False) for values in (draw(2, 3), draw(3)))
        rounded, squares = Rounded.apply(x * 2, 3.0, shift=shift)
        rounded.register_hook(lambda gradient: gradient * 2)
        paddle.autograd.backward([rounded * x, squares], [None, paddle.to_tensor(draw(2, 3, seed=1))])
        return {"out": rounded.numpy(), "x": x.grad.numpy(), "shift": shift.grad.numpy(), "own": rounded.grad.numpy()}


def decoding(fluid):
    with dygraph(fluid) as paddle:
        nn = paddle.nn
        paddle.seed(2)
        beams = nn.BeamSearchDecoder(nn.LSTMCell(4, 4), 0, 1, 3, nn.Embedding(6, 4), nn.Linear(4, 6))
        states = [paddle.to_tensor(draw(2, 4, seed=seed) * 4) for seed in (0, 1)]
        ids, _, lengths = nn.dynamic_decode(beams, tuple(states), max_step_num=4, return_length=True)
        decoder, memory = nn.TransformerDecoder(nn.TransformerDecoderLayer(4, 2, 5, 0.0), 2), paddle.rand([2, 3, 4])
        step, cache = memory[:, :1], decoder.gen_cache(memory)
        for _ in range(3):
            step, cache = decoder(step, memory, cache=cache)
        return {"ids": ids.numpy(), "lengths": lengths.numpy(), "step": step.numpy(), "keys": cache[1][0].k.numpy()}


def quasi_newton(fluid, search):
    with dygraph(fluid) as paddle:
        x = paddle.create_parameter([2], "float64", default_initializer=paddle.nn.initializer.Constant(-1.0))
        optimizer, path = paddle.optimizer.LBFGS(0.5, 3, line_search_fn=search, parameters=[x]), []

        def closure():
            optimizer.clear_grad()
            loss = (1 - x[0]) ** 2 + 5 * (x[1] - x[0] ** 2) ** 2
            loss.backward()
            return loss

        for _ in range(3):
            path.append([float(optimizer.step(closure)), *x.tolist()])
        return {"path": path, "counts": [optimizer.state_dict()["state"][key] for key in ("n_iter", "func_evals")]}


LOOSE = {"api": "2.3", "rtol": 2e-3, "atol": 2e-4}
CASES = [
    Scenario(fitting, "dygraph", eager=True, epochs=2, **LOOSE),
    Scenario(fitting, "static", eager=False, epochs=2, **LOOSE),
    Scenario(fitting, "accumulated", eager=True, epochs=2, accumulate_grad_batches=2, shuffle=False, **LOOSE),
    Scenario(fitting, "monitored", eager=True, epochs=9, monitored=True, drop_last=True, **LOOSE),
    *(Scenario(quasi_newton, str(search), api="2.6", search=search) for search in (None, "strong_wolfe")),
    *(Scenario(function, api="2.3") for function in (sizes, quantized, py_layer, decoding)),
]
