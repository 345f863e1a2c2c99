"""Paddle 2's spellings: tensor functions, Layers, optimizers, schedules, loaders and metrics."""

import contextlib
import importlib
import zlib

import numpy as np
from casebook import Scenario


def draw(*shape, seed=0):
    return np.random.RandomState(seed).uniform(-1, 1, shape).astype("float32")


@contextlib.contextmanager
def dygraph(fluid):
    with fluid.dygraph.guard():
        yield importlib.import_module("paddle")


def listed(value):
    return [x for item in value for x in listed(item)] if isinstance(value, (list, tuple)) else [value]


INPUTS = {
    "x": draw(3, 4),
    "y": draw(3, 4, seed=1),
    "v": draw(4, seed=2),
    "signal": draw(3, 4, 6, seed=3),
    "image": draw(3, 4, 5, 4, seed=4),
    "volume": draw(3, 2, 3, 4, 3, seed=5),
    "label": np.array([2, 0, 2]),
    "holes": np.array([2, -100, 1]),
    "pixels": np.random.RandomState(6).randint(0, 4, (3, 6)),
    "lengths": np.array([4, 1, 3]),
}

# Each is an expression over INPUTS, `p` (paddle), `F` (its functional) and `w` (a constant of a given shape).
FUNCTIONS = """
p.to_tensor(1.5), p.to_tensor([1, 2]), p.to_tensor(np.ones(2)), p.to_tensor([1.5], 'int32'), p.to_tensor(True)
p.full([2], 3), p.zeros([], 'int32'), p.ones_like(label), p.full_like(x, 0.1), p.eye(2, 3), p.diag(v, 1)
p.arange(3), p.arange(0, 1, 0.25), p.linspace(0, 1, 3), p.assign(np.ones(2)), p.assign([1, 2]), p.meshgrid(v, v)
p.add(x, v), p.subtract(x, y), p.multiply(x, y), p.divide(x, y), p.maximum(x, v), p.pow(x, 2), p.pow(x.abs(), y)
p.mod(label - 3, label + 2), p.floor_divide(label + 5, label + 2), p.atan2(x, y), p.lerp(x, y, 0.3), p.neg(x)
p.clip(x, -0.2), p.clip(x, max=w(1)), p.clip(label, 1, 1), p.scale(x, 2, 1), p.add_n([x, y]), p.round(x * 3)
p.allclose(x, x + 1e-9), p.isclose(x, y, atol=0.5), p.equal_all(x, y), p.isfinite(x), p.equal(label, 2)
p.logical_and(x > 0, y > 0), p.logical_not(x > 0), p.cast(x * 3, 'int32'), p.logit(x.abs(), 0.2)
p.sum(x), p.sum(x, -1, keepdim=True), p.sum(x > 0), p.sum(label.astype('int32')), p.mean(image, [0, 2]), p.prod(x, 0)
p.max(x), p.min(x, 1), p.all(x > 0), p.any(x > 0, 0), p.logsumexp(x, 1), p.numel(x), p.count_nonzero(label)
p.var(x), p.std(x, 1, False, True), p.cumsum(x), p.cumsum(x, 0), p.cumprod(x, 1)
p.flatten(image, 1, 2), p.flatten(x), p.squeeze(x[:, :1], [1]), p.squeeze(x, 1), p.unsqueeze(x, [0, -1]), x.T
p.concat([x, y], -1), p.stack([x, y], 1), p.split(x, [1, -1], 1), p.chunk(x, 2, 1), p.moveaxis(signal, 0, -1)
p.expand(v, [2, -1]), p.expand_as(v, w(2, 4)), p.tile(x, [2]), p.flip(x, 0), p.roll(x, 1), p.roll(x, 1, 1), p.tril(x)
p.repeat_interleave(x, 2, 1), p.shape(x), p.reshape(x, [-1, 2]), p.slice(x, [1], [1], [3]), p.unbind(x, 1)
p.gather(x, label), p.gather(w(2, 3), label, 1), p.gather_nd(x, label.unsqueeze(1)), p.index_select(x, label, 1)
p.scatter(x, label, y), p.scatter(x, label, y, False), p.masked_select(x, y > 0), p.nonzero(label)
p.take_along_axis(x.reshape([3, 4]), label.reshape([3, 1]), 1)
p.put_along_axis(w(3, 4), label.reshape([3, 1]), w(1), 1)
p.where(x > 0, x, y), p.where(v > 0, w(3, 4), v), p.where(x > 0, 1.0, 0.0), p.masked_fill(x, y > 0, 2.0)
p.argmax(x), p.argmax(x, 1), p.argmin(x, 0, True, 'int32'), p.argmax(x, keepdim=True), p.argmax(v, 0)
p.sort(x, 0), p.argsort(x, descending=True), p.topk(x, 2), p.topk(x, 1, 0, False), p.kthvalue(x, 2), p.kthvalue(v, 2)
p.unique(label), p.unique(label, True, True, True), p.searchsorted(p.sort(v), v)
p.matmul(x, y, transpose_y=True), p.matmul(v, v), p.dot(v, v), p.dot(x, y), p.outer(v, v), p.mv(x, v), p.trace(x)
p.norm(x), p.norm(x, 1, 1), p.norm(x, 3), p.norm(signal, 3, [1, 2]), p.norm(x, keepdim=True), p.norm(x, np.inf, [0, 1])
p.norm(signal, 'fro', [1, 2]), p.dist(x, y), p.einsum('ij,kj->ik', x, y), p.diagonal(x), x[0, 0], v[1]
F.relu6(x * 9), F.hardswish(x * 4), F.hardsigmoid(x * 4), F.leaky_relu(x), F.gelu(x), F.silu(x), F.swish(x), F.mish(x)
F.elu(x), F.selu(x), F.celu(x, 2), F.hardtanh(x * 2), F.softplus(x, 2), F.softshrink(x), F.hardshrink(x), F.glu(x)
F.softmax(x, 0), F.log_softmax(x), F.log_sigmoid(x), F.prelu(signal, v), F.tanhshrink(x), F.thresholded_relu(x * 2)
F.linear(signal, w(6, 2), w(2)), F.embedding(label, w(3, 2), -1), F.one_hot(label, 3), F.normalize(x)
F.normalize(x, 1, 0)
F.dropout(x, 0.3, training=False), F.dropout(x, 0.3, None, False, 'downscale_in_infer'), F.cosine_similarity(x, y)
F.pad(x, [1, 0, 0, 2]), F.pad(signal, [1, 2], 'reflect', data_format='NCL'), F.pad(image, [1, 0, 0, 1], 'replicate')
F.pad(image, [1, 0, 0, 1], 'circular', data_format='NHWC'), F.pad(signal, [1, 0], value=2, data_format='NLC')
F.interpolate(image, [3, 5]), F.interpolate(image, scale_factor=1.5, mode='bilinear'), F.pixel_shuffle(image, 2)
F.interpolate(image, [3, 3], mode='bicubic', align_corners=True), F.interpolate(image, [2, 2], mode='area')
F.interpolate(signal, [4], mode='linear', data_format='NCW'), F.interpolate(image, None, [0.5, 1], data_format='NHWC')
F.conv1d(signal, w(2, 4, 3), w(2), 2, [1, 2]), F.conv1d(signal, w(2, 3, 2), None, 1, 'SAME', 1, 2, 'NLC')
F.conv2d(image, w(4, 1, 3, 3), w(4), 2, 'SAME', groups=4), F.conv3d(volume, w(1, 2, 2, 2, 2), w(1), padding=[0, 1, 0])
F.conv1d_transpose(signal, w(4, 1, 3), w(1), 2, 1, 1), F.conv2d_transpose(image, w(4, 1, 2, 2), None, 1, 1, 0, 2)
F.conv2d_transpose(image, w(4, 1, 2, 2), stride=2, output_size=[11, 9]), F.conv3d_transpose(volume, w(2, 1, 1, 2, 1))
F.max_pool1d(signal, 2), F.max_pool2d(image, 3, 2, 1), F.max_pool2d(image, 2, return_mask=True), F.max_pool3d(volume, 2)
F.avg_pool1d(signal, 3, 2, 1, False), F.avg_pool2d(image, 2, ceil_mode=True), F.avg_pool2d(image, 2, divisor_override=3)
F.adaptive_avg_pool2d(image, [None, 3]), F.adaptive_avg_pool2d(image, 1, 'NHWC'), F.adaptive_max_pool1d(signal, 4)
F.cross_entropy(x, label), F.cross_entropy(x, holes), F.cross_entropy(x, label, ignore_index=0, reduction='none')
F.cross_entropy(x, label.unsqueeze(1), ignore_index=0), F.cross_entropy(x, holes, w(4).abs())
F.cross_entropy(signal, pixels, w(4).abs(), 1, axis=1), F.cross_entropy(x, label, label_smoothing=0.1)
F.cross_entropy(x, F.softmax(w(3, 4)), w(4).abs(), soft_label=True), F.cross_entropy(x.abs(), label, use_softmax=False)
F.nll_loss(x, label), F.nll_loss(w(3, 4, 6), pixels.reshape([3, 6]), reduction='none'), F.mse_loss(x, y)
F.l1_loss(x, y, 'sum')
F.smooth_l1_loss(x, y, delta=0.5), F.kl_div(x, w(3, 4).abs(), 'batchmean'), F.margin_ranking_loss(x, y, w(3, 4), 0.1)
F.binary_cross_entropy(x.abs(), w(3, 4).abs(), w(4)), F.binary_cross_entropy_with_logits(x, w(3, 4).abs())
F.ctc_loss(signal.transpose([2, 0, 1]), pixels[:, :2].astype('int32') % 3 + 1, lengths + 2, label // 2 + 1)
p.metric.accuracy(x, label.unsqueeze(1), 2), F.sequence_mask(lengths, 4), F.layer_norm(signal, [4, 6])
F.channel_shuffle(image, 2), F.pixel_unshuffle(image[:, :, :4], 2), F.temporal_shift(image, 3), F.maxout(image, 2, -1)
F.zeropad2d(image, [1, 0, 0, 2]), F.affine_grid(signal[:, :2, :3], [3, 1, 2, 4], False), F.fold(signal, [3, 4], 2)
F.instance_norm(image, weight=v, bias=v), F.local_response_norm(image, 2, 0.5)
F.local_response_norm(signal, 3, 0.5, data_format='NLC'), F.sigmoid_focal_loss(x, w(3, 4).abs(), w(1).abs(), 0.3)
p.crop(w(3, 4), [2, 3], [1, 1]), p.multiplex([x, y], label.astype('int32').unsqueeze(1) // 2)
p.shard_index(label.unsqueeze(1), 4, 2, 1)
""".strip().splitlines()

# Each is a Layer's constructor, and its inputs.
LAYERS = """
Linear(4, 2); x
Linear(6, 2, bias_attr=False); signal
Embedding(3, 2, padding_idx=0); label
PReLU(4); signal
Conv1D(4, 2, 3, padding=1, padding_mode='circular'); signal
Conv2D(4, 2, [3, 2], 2, 2, padding_mode='reflect'); image
Conv2D(4, 2, 2, data_format='NHWC'); image
Conv2DTranspose(4, 2, 3, 2, 1, 1, groups=2); image
Conv1DTranspose(4, 2, 2, 1, 0, 0, 2); signal
BatchNorm1D(4, 0.5); x
BatchNorm2D(4, weight_attr=False, bias_attr=False); image
BatchNorm2D(4, data_format='NHWC', use_global_stats=True); image
BatchNorm3D(2, use_global_stats=False); volume
LayerNorm([4, 6]); signal
GroupNorm(2, 4); image
InstanceNorm2D(4); image
Sequential(nn.Pad2D(1), nn.MaxPool2D(2), nn.Hardsigmoid(), nn.AdaptiveAvgPool2D(2), nn.Flatten(), nn.Softmax()); image
Sequential(nn.UpsamplingBilinear2D([4, 6]), nn.PixelUnshuffle(2), nn.ChannelShuffle(4), nn.Maxout(2)); image
Sequential(nn.UpsamplingNearest2D(None, 2), nn.LocalResponseNorm(3), nn.ZeroPad2D(1), nn.Unfold(2, 1, 0, 5)); image
CrossEntropyLoss(w(4).abs(), reduction='sum'); x, label
LSTM(6, 2, 2, 'bidirect'); signal, None, lengths
LSTM(6, 2, time_major=True); signal, (w(1, 4, 2), w(1, 4, 2))
GRU(6, 2, 2); signal
SimpleRNN(6, 2); signal
RNN(nn.LSTMCell(6, 2), True); signal, None, lengths
BiRNN(nn.GRUCell(6, 2), nn.SimpleRNNCell(6, 2)); signal
MultiHeadAttention(6, 2, need_weights=True); signal, None, None, w(4, 4) > -0.5
TransformerEncoder(nn.TransformerEncoderLayer(6, 2, 3, 0.0), 2, nn.LayerNorm(6)); signal
TransformerEncoderLayer(6, 3, 3, 0.0, 'gelu', normalize_before=True); signal, w(4, 4)
""".strip().splitlines()

OPTIMIZERS = """
SGD(0.1, weight_decay=0.1, parameters=ps)
SGD(lr.StepDecay(0.1, 2), ps, p.regularizer.L1Decay(coeff=0.1), nn.ClipGradByGlobalNorm(0.1))
Momentum(0.1, 0.8, ps, True, 0.1)
Adam(0.1, epsilon=0.01, parameters=ps, weight_decay=0.1)
AdamW(lr.NoamDecay(4, 2), epsilon=0.01, parameters=ps, weight_decay=0.5, apply_decay_param_fun=lambda n: '.w' in n)
Adamax(0.1, parameters=ps, grad_clip=nn.ClipGradByValue(0.1))
Adagrad(0.1, parameters=ps, grad_clip=nn.ClipGradByNorm(0.1))
Adadelta(0.5, parameters=ps)
RMSProp(0.1, momentum=0.5, centered=True, parameters=ps)
Lamb(0.1, parameters=ps, exclude_from_weight_decay_fn=lambda param: '.b' in param.name)
""".strip().splitlines()

GROUPED = """
Adam(0.1, parameters=[{'params': ps[:1]}, {'params': ps[1:], 'learning_rate': 0.5, 'beta1': 0.5}], weight_decay=0.1)
AdamW(0.1, parameters=[{'params': ps[:1]}, {'params': ps[1:], 'weight_decay': 0.9}])
Momentum(0.1, parameters=[{'params': ps[:1]}, {'params': ps[1:], 'weight_decay': 0.5}], weight_decay=0.1)
""".strip().splitlines()

SCHEDULES = """
ExponentialDecay(0.5, 0.9), NaturalExpDecay(0.5, 0.1), InverseTimeDecay(0.5, 0.1), StepDecay(0.5, 3, 0.5)
MultiStepDecay(0.5, [2, 5]), PiecewiseDecay([2, 5], [3.0, 2.0, 1.0]), NoamDecay(4, 3), LambdaDecay(0.5, lambda n: n + 1)
PolynomialDecay(0.5, 4, power=2.0), PolynomialDecay(0.5, 4, cycle=True), MultiplicativeDecay(0.5, lambda n: n / 3)
LinearWarmup(0.4, 3, 0.0, 0.5), LinearWarmup(CosineAnnealingDecay(0.5, 4), 3, 0.1, 0.5), LinearLR(0.5, 4)
CosineAnnealingDecay(0.5, 4, 0.1), CosineAnnealingWarmRestarts(0.5, 2, 2), CosineAnnealingWarmRestarts(0.5, 3)
CyclicLR(0.1, 0.5, 2, 3, 'triangular2'), CyclicLR(0.1, 0.5, 2, mode='exp_range', exp_gamma=0.9), OneCycleLR(0.5, 12)
OneCycleLR(0.5, 12, anneal_strategy='linear', three_phase=True)
""".strip().splitlines()


def vocabulary(paddle, **more):
    names = {"p": paddle, "nn": paddle.nn, "F": paddle.nn.functional, "np": np, "lr": paddle.optimizer.lr}
    return dict(names, w=lambda *shape: paddle.to_tensor(draw(*shape, seed=9)), **more)


def eager_inputs(paddle):
    return {key: paddle.to_tensor(array, stop_gradient=array.dtype.kind != "f") for key, array in INPUTS.items()}


def with_gradients(paddle, outputs, sources):
    results = {f"out{index}": out.numpy() for index, out in enumerate(outputs)}
    floats = [out for out in outputs if out.dtype == paddle.float32 and not out.stop_gradient]
    if floats:
        sum((out * paddle.to_tensor(draw(*out.shape, seed=8))).sum() for out in floats).backward()
    results.update({key + " grad": x.grad.numpy() for key, x in sources.items() if x.grad is not None})
    return results


def eager_functions(fluid, source):
    with dygraph(fluid) as paddle:
        inputs = eager_inputs(paddle)
        return with_gradients(paddle, listed(eval(source, vocabulary(paddle, **inputs))), inputs)


def static_inputs(paddle):
    shapes = {key: array.shape if key == "v" else (-1,) + array.shape[1:] for key, array in INPUTS.items()}
    return {key: paddle.static.data(key, shape, INPUTS[key].dtype) for key, shape in shapes.items()}


def static_functions(fluid, source):
    paddle = importlib.import_module("paddle")
    outputs = listed(eval(source, vocabulary(paddle, **static_inputs(paddle))))
    return {
        f"out{index}": out for index, out in enumerate(paddle.static.Executor().run(feed=INPUTS, fetch_list=outputs))
    }


def fill(layer):
    for name, parameter in layer.named_parameters():
        values = draw(*parameter.shape, seed=zlib.crc32(name.encode()))
        parameter.set_value(np.abs(values) if "variance" in name else values)


def eager_layer(fluid, source):
    with dygraph(fluid) as paddle:
        inputs, (constructor, arguments) = eager_inputs(paddle), source.split("; ")
        names = vocabulary(paddle, **inputs)
        layer, arguments = eval("nn." + constructor, names), eval(f"[{arguments}]", names)
        fill(layer)
        results = with_gradients(paddle, listed(layer(*arguments)), dict(inputs, **dict(layer.named_parameters())))
        layer.eval()
        results["evaluated"] = listed(layer(*arguments))[0].numpy()
        return dict(results, state=" ".join(f"{key}={x.name}" for key, x in layer.state_dict().items()))


def regression(paddle):
    attrs = [paddle.ParamAttr(initializer=paddle.nn.initializer.Assign(draw(*shape))) for shape in ([4, 2], [2])]
    return paddle.nn.Linear(4, 2, *attrs)


def advance(optimizer):
    if not isinstance(optimizer._learning_rate, float):
        optimizer._learning_rate.step()


def eager_optimizer(fluid, source):
    with dygraph(fluid) as paddle:
        layer = regression(paddle)
        optimizer = eval("p.optimizer." + source, vocabulary(paddle, ps=layer.parameters()))
        for _ in range(4):
            layer(paddle.to_tensor(INPUTS["x"])).square().mean().backward()
            optimizer.step()
            optimizer.clear_grad()
            advance(optimizer)
        return {"weight": layer.weight.numpy(), "bias": layer.bias.numpy(), "state": sorted(optimizer.state_dict())}


def static_optimizer(fluid, source):
    paddle = importlib.import_module("paddle")
    loss = paddle.mean(paddle.square(regression(paddle)(paddle.static.data("x", [None, 4]))))
    optimizer, executor, losses = (
        eval("p.optimizer." + source, vocabulary(paddle, ps=None)),
        paddle.static.Executor(),
        [],
    )
    optimizer.minimize(loss)
    executor.run(paddle.static.default_startup_program())
    for _ in range(5):
        losses += executor.run(feed={"x": INPUTS["x"]}, fetch_list=[loss])
        advance(optimizer)
    return {"losses": losses}


def sparse_adam(fluid, lazy_mode):
    with dygraph(fluid) as paddle:
        layer = paddle.nn.Embedding(4, 2, sparse=True)
        fill(layer)
        optimizer = paddle.optimizer.Adam(0.1, parameters=layer.parameters(), lazy_mode=lazy_mode)
        for ids in ([0, 2, 0], [1, 2], [0]):
            layer(paddle.to_tensor(ids)).square().sum().backward()
            optimizer.step()
            optimizer.clear_grad()
        return {"weight": layer.weight.numpy()}


def schedules(fluid, source):
    module, rates = importlib.import_module("paddle.optimizer.lr"), []
    chosen = listed(eval(source, {name: getattr(module, name) for name in dir(module)}))
    for _ in range(12):
        rates.append([float(schedule()) for schedule in chosen])
        for schedule in chosen:
            schedule.step()
    return {"rates": rates, "state": [" ".join(sorted(schedule.state_dict())) for schedule in chosen]}


def plateau(fluid):
    schedule, rates = importlib.import_module("paddle.optimizer.lr").ReduceOnPlateau(1.0, patience=1, cooldown=1), []
    for loss in (5.0, 4.0, 4.0, 4.5, 4.0, 4.0, 3.0, 3.0, 3.0, 3.0, 3.0, 3.0):
        schedule.step(loss)
        rates.append(schedule())
    return {"rates": rates}


def tensor_methods(fluid):
    with dygraph(fluid) as paddle:
        x = paddle.to_tensor(INPUTS["x"], stop_gradient=False)
        y = x * 2
        y.add_(x).reshape_([2, 6])
        y.sum().backward()
        with paddle.no_grad():
            x.subtract_(x.grad)
        facts = [x.size, x.dim(), x.stop_gradient, bool(paddle.to_tensor(-1.0)), x.abs().max().item()]
        return {"x": x.numpy(), "y": y.tolist(), "facts": facts, "filled": x.detach().clone().fill_(2).numpy()}


def loader(fluid, workers):
    with dygraph(fluid) as paddle:

        class Indexed(paddle.io.Dataset):
            def __getitem__(self, index):
                return {"x": np.float32([index, 1]), "name": str(index)}, index

            def __len__(self):
                return 7

        class Stream(paddle.io.IterableDataset):
            def __iter__(self):
                worker = paddle.io.get_worker_info()
                return (np.array([n]) for n in (range(worker.id, 7, worker.num_workers) if worker else range(7)))

        shuffled = paddle.io.DataLoader(Indexed(), batch_size=3, shuffle=True, drop_last=True, num_workers=workers)
        batches = [batch for _ in range(2) for batch in shuffled]
        streamed = paddle.io.DataLoader(Stream(), batch_size=2, num_workers=workers)
        return {
            "x": [fields["x"].numpy() for fields, _ in batches],
            "names": [fields["name"] for fields, _ in batches],
            "indices": [index.numpy() for _, index in batches],
            "streamed": str([batch.tolist() for batch in streamed]),
        }


def samplers(fluid):
    io, data = importlib.import_module("paddle.io"), list(range(11))
    shares = [io.DistributedBatchSampler(data, 2, 3, rank, True) for rank in range(3)]
    shares += [io.DistributedBatchSampler(data, 3, 2, 1), io.DistributedBatchSampler(data, 4, 2, 1, drop_last=True)]
    others = [
        io.RandomSampler(data),
        io.RandomSampler(data, True, 4),
        io.WeightedRandomSampler(np.array([1.0, 5.0]), 6),
    ]
    return {"orders": [str((len(sampler), np.array(list(sampler), object).tolist())) for sampler in shares + others]}


def metrics(fluid):
    with dygraph(fluid) as paddle:
        scores, labels = np.abs(draw(20, 2)), (draw(20, 1, seed=1) > 0).astype("int64")
        top, precision, recall, auc = (
            paddle.metric.Accuracy((1, 2)),
            *(getattr(paddle.metric, name)() for name in ("Precision", "Recall", "Auc")),
        )
        for part in (slice(8), slice(8, 20)):
            batch = top.update(top.compute(paddle.to_tensor(scores[part]), paddle.to_tensor(labels[part])))
            precision.update(scores[part, 1:], labels[part])
            recall.update(scores[part, 1:], labels[part])
            auc.update(scores[part], labels[part])
        figures = batch + top.accumulate() + [metric.accumulate() for metric in (precision, recall, auc)]
        return {"figures": np.float64(figures), "names": top.name()}


def each(function, sources):
    labels = ["{}-{:x}".format(source.partition("(")[0], zlib.crc32(source.encode()) % 4096) for source in sources]
    return [Scenario(function, label, api="2.6", source=source) for label, source in zip(labels, sources)]


CASES = [
    *each(eager_functions, FUNCTIONS),
    *each(static_functions, FUNCTIONS),
    *each(eager_layer, LAYERS),
    *each(eager_optimizer, OPTIMIZERS + GROUPED),
    *each(static_optimizer, OPTIMIZERS),
    *(Scenario(sparse_adam, str(lazy), api="2.6", lazy_mode=lazy) for lazy in (False, True)),
    *each(schedules, SCHEDULES),
    *(Scenario(function, api="2.6") for function in (plateau, tensor_methods, samplers, metrics)),
    *(Scenario(loader, f"{workers}_workers", api="2.6", workers=workers) for workers in (0, 2)),
]
