"""Paddle 2's rarer functions and Layers, each an expression, on both releases: values, dtypes and gradients."""

import zlib

import numpy as np
from casebook import Case, Scenario, floats, ints

from cases.v2 import INPUTS, draw, dygraph, listed

SQUARE = draw(3, 3, seed=7) + 2 * np.eye(3, dtype="float32")
MORE = {"a": SQUARE, "spd": SQUARE @ SQUARE.T, "gaps": np.float32([[1, np.nan, 4, 2], [3, 5, np.nan, np.nan]])}

# Over INPUTS and MORE, `p` (paddle), `F`, `L` (linalg), `nn`, `z` (complex), and `w` (a constant of a given shape).
BOTH = """
p.real(z), p.imag(z), p.conj(z), p.angle(z), p.abs(z), p.as_real(z), p.as_complex(x.reshape([3, 2, 2])), z * z + x
x * 1j, z / (x * x + z.conj()), p.matmul(z, z.t()), p.complex(x, v), z.sum(0), p.is_complex(z), p.is_integer(label)
p.median(x), p.median(x, 1), p.median(x, 0, True), p.median(pixels, 1), p.median(x, keepdim=True)
p.quantile(x, 0.3, 1), p.quantile(signal, [0.2, 0.5], [0, 2], True), p.quantile(x, [0.5], 0)
p.quantile(x, 0.4, keepdim=True)
p.nansum(gaps), p.nanmean(gaps, 1), p.mode(pixels), p.mode(pixels, 0, True), p.bincount(label, minlength=5)
p.bincount(label, w(3)), p.histogram(x, 4), p.histogram(pixels, 2, 1, 3), p.renorm(signal, 2, 1, 2.4)
p.diff(x), p.diff(x, axis=0, prepend=y), p.diff(x > 0), p.diff(x, 2), p.deg2rad(label), p.rad2deg(x)
p.gcd(pixels * 3, pixels[:1] - 9), p.lcm(pixels, pixels[:1] * 2), p.inner(x, y), p.inner(v, v), p.diagflat(x[:1], 1)
p.tensordot(x, signal), p.tensordot(x, y, [[0], [0]]), p.tensordot(x, y[:1], [0, 1]), p.tensordot(v, v, 0)
p.rot90(x), p.rot90(signal, 3, [2, 0]), p.rot90(x, 2), p.reverse(x, [0]), p.unique_consecutive(pixels[0], True, True)
F.diag_embed(w(2, 2), 1), p.multiplex([x, y], p.reshape(label // 2, [3, 1]).cast("int32")),
p.broadcast_shape([2, 1], [3])
L.solve(a, x), L.solve(a, v[:3]), L.triangular_solve(a, x, False, True), L.cholesky_solve(x, L.cholesky(spd))
L.svd(x)[1], L.qr(x.T), L.eigvalsh(spd), L.eigh(spd)[0], L.slogdet(a), L.pinv(x), L.pinv(spd, hermitian=True)
L.cond(a), L.cond(a, 'fro'), L.cond(a, -1), L.cond(a, 'nuc'), L.cov(x)
L.cov(x, False, aweights=w(3).abs()), L.cov(v.detach())
L.lu(a.detach(), get_infos=True), L.lu_unpack(*L.lu(x.detach())), L.matrix_rank(x.detach()), L.multi_dot([a, x, v])
L.lstsq(w(4, 2), w(4, 3), driver='gelsd'), L.lstsq(w(2, 3), w(2, 1)), p.sort(L.eigvals(a.detach()).abs())
p.sort(L.eig(a.detach())[0].real()), L.svd(x.detach())[0].abs(), L.eigh(spd.detach())[1].abs()
p.fft.fft(x), p.fft.ifft(z, 3, 0, 'ortho'), p.fft.rfft(x, 6), p.fft.irfft(z), p.fft.hfft(z, 5), p.fft.ihfft(x)
p.fft.fft2(z), p.fft.rfftn(signal, [2, 5]), p.fft.irfft2(z, [2, 7]), p.fft.hfftn(z), p.fft.ihfft2(x, norm='forward')
p.fft.fftshift(x), p.fft.ifftshift(x, 0), p.fft.fftfreq(5, 0.5), p.fft.rfftfreq(4)
p.signal.frame(signal, 3, 2), p.signal.frame(x, 2, 1, 0), p.signal.overlap_add(signal, 2), p.signal.overlap_add(x, 1, 0)
p.signal.stft(signal.reshape([2, 36]), 8, 3, 6, w(6)), p.signal.stft(z, 4, center=False, onesided=False)
p.signal.istft(p.signal.stft(w(72), 8, normalized=True), 8, normalized=True, length=70)
F.hinge_embedding_loss(x, y.detach().sign(), 0.5), F.bilinear(x, y, w(2, 4, 4), w(1, 2)), nn.PairwiseDistance(3.0)(x, y)
F.dice_loss(x.abs(), label.unsqueeze(1)), F.hsigmoid_loss(w(3, 4), label.unsqueeze(1), 4, w(3, 4), w(3, 1))
F.max_unpool2d(*F.max_pool2d(image, 2, return_mask=True), 2), F.alpha_dropout(x, training=False)
nn.MaxUnPool1D(2)(*F.max_pool1d(signal, 2, return_mask=True)), nn.Fold([3, 4], 2)(w(1, 4, 6))
""".strip().splitlines()

EAGER = """
(x * 1).fill_diagonal_(5, 1), (x.T * 1).fill_diagonal_(5, wrap=True), x.fill_diagonal_tensor(w(3)), F.softmax_(x * 1)
F.elu_(x * 1), (x / 2).erfinv_(), w(3, 4).put_along_axis_(label.reshape([3, 1]), 9.0, 1), p.tolist(label)
[(a, p.increment(a)) for a in [w(1)]], p.quantile(w(2, 3), 0.4)
""".strip().splitlines()

SEEDED = """
p.poisson(w(3, 4).abs() * 20), p.randint_like(x, 2, 9), w(5).exponential_(2.0), F.alpha_dropout(x, 0.3)
F.gumbel_softmax(x), F.gumbel_softmax(x, 0.5, axis=0), F.gumbel_softmax(x, hard=True)
nn.Bilinear(4, 4, 2)(x, y), nn.HSigmoidLoss(4, 5)(x, label.unsqueeze(1))
nn.utils.weight_norm(nn.Linear(4, 2), dim=1)(x), nn.utils.weight_norm(nn.Conv2D(4, 2, 3), dim=None)(image)
nn.utils.remove_weight_norm(nn.utils.weight_norm(nn.Linear(4, 2)))(x)
nn.utils.spectral_norm(nn.Conv1D(4, 2, 3))(signal)
nn.utils.spectral_norm(nn.Linear(4, 3), n_power_iterations=2)(x)
nn.Transformer(6, 2, 1, 2, 5, 0.1)(signal, signal[:, :2], tgt_mask=w(2, 2))
nn.Transformer(6, 2, 1, 1, 5, 0.0, normalize_before=True, bias_attr=[None, False])(signal, signal)
""".strip().splitlines()

LATER = """
p.nanmedian(gaps), p.nanmedian(gaps, 1, True), p.nanquantile(gaps, 0.3, 1), p.cummax(x, 1), p.cummin(x), p.sgn(z)
p.logcumsumexp(x, 0), p.logcumsumexp(y), p.trapezoid(v), p.cumulative_trapezoid(w(2, 4), w(4))
p.trapezoid(w(3), dx=2.0)
p.i0(x), p.i0e(x), p.i1(x), p.i1e(x), p.polygamma(x + 2, 1), p.multigammaln(x + 3, 2), p.logaddexp(x, v), p.hypot(x, y)
p.frac(x * 3), p.frexp(w(4) * 9), p.ldexp(x, pixels[:, :4]), p.nextafter(w(2), w(2) * 2), p.polar(x.abs(), y)
p.nan_to_num(gaps / 0.5 / p.zeros([1]), 1.0, 2.0), p.cdist(x, y), p.cdist(x, y, 1.0), p.vander(w(3), 4), L.corrcoef(x)
p.take(x, pixels - 2), p.take(x, pixels * 5, 'wrap'), p.take(x, pixels * 5, 'clip'), p.bucketize(w(5), p.sort(w(4)))
p.unflatten(signal, 2, [2, -1]), p.vsplit(x, [1, 2]), p.atleast_2d(v), p.atleast_3d(v, x, v.sum()), p.atleast_1d(1.5)
p.index_fill(x, label[:2], 1, 7.0), p.select_scatter(w(3, 4), w(4) * 2, 0, 1), p.diagonal_scatter(x, w(3))
p.index_put(x, (label[:2], label[1:]), w(2), True), p.combinations(w(4), 2), p.logspace(0, 2, 3, 2)
p.tril_indices(3, 2)
L.householder_product(w(3, 2), w(2)), p.triu_indices(3, offset=1), F.rrelu(x, training=False), nn.Softmax2D()(image)
F.pairwise_distance(x, y), F.cosine_embedding_loss(x, y, label - 1, -0.5), F.soft_margin_loss(x, y.detach().sign())
F.multi_label_soft_margin_loss(x, y.abs(), w(3, 4)), F.multi_margin_loss(x, label, weight=w(4).abs())
F.triplet_margin_loss(x, y, w(3, 4), swap=True), nn.TripletMarginWithDistanceLoss(reduction='none')(x, y, w(3, 4))
F.poisson_nll_loss(x, w(3, 4).abs() * 4, full=True), F.gaussian_nll_loss(x, y, w(3).abs(), True)
""".strip().splitlines()

LATER_EAGER = """
p.unfold(w(2, 5), 1, 2, 2), p.as_strided(w(12), [2, 3], [4, 2]), p.where_(x > 0, x * 1, y)
(x * 1).tril_(), w(2, 3).t_()
[(a, f(a).zero_())[0] for a, f in ((w(6), lambda a: p.as_strided(a, [2], [3])), (w(6), lambda a: p.unfold(a, 0, 2, 4)))]
[(a, f(a).fill_(2))[0] for a, f in ((p.complex(w(2), w(2)), part) for part in (p.real, p.imag))]
[(a, p.as_complex(a).zero_())[0] for a in [w(3, 2)]], [(a, p.as_real(a).zero_())[0] for a in [p.complex(w(2), w(2))]]
p.view(w(2, 2), 'int32'), p.view_as(w(2, 2), v)
p.autograd.jacobian(v * v.sum(), v)[:], p.autograd.hessian((x**3).sum(1), x, 0)[:]
""".strip().splitlines()


def vocabulary(paddle, tensors):
    def w(*shape):
        return paddle.assign(draw(*shape, seed=9))

    z = paddle.complex(tensors["x"], tensors["y"])
    modules = {"p": paddle, "F": paddle.nn.functional, "L": paddle.linalg, "D": paddle.distribution, "nn": paddle.nn}
    return dict(tensors, w=w, z=z, **modules)


def stored(key, value):
    array = np.array(value)
    return {key: np.stack([array.real, array.imag]) if array.dtype.kind == "c" else array}


def eagerly(fluid, source):
    found = {}
    with dygraph(fluid) as paddle:
        paddle.seed(3)
        arrays = dict(INPUTS, **MORE)
        tensors = {
            key: paddle.to_tensor(x, stop_gradient=x.dtype.kind != "f" or key == "gaps") for key, x in arrays.items()
        }
        total = None
        for number, result in enumerate(listed(eval(source, vocabulary(paddle, tensors)))):
            found.update(stored(str(number), result.numpy() if paddle.is_tensor(result) else result))
            if paddle.is_tensor(result) and not result.stop_gradient and result.numpy().dtype.kind in "fc":
                real = paddle.as_real(result) if paddle.is_complex(result) else result
                weights = paddle.to_tensor(np.array(draw(*real.shape or [1], seed=number)).reshape(real.shape))
                term = (real.astype("float32") * weights).sum()
                total = term if total is None else total + term
        if total is not None and "autograd" not in source:
            total.backward()
        for name, tensor in tensors.items():
            if tensor.grad is not None and np.any(tensor.grad.numpy()):
                found[name + " grad"] = tensor.grad.numpy()
    return found


def each(api, sources, covers=()):
    labels = ["{}-{:x}".format(x.partition("(")[0][:24], zlib.crc32(x.encode()) % 4096) for x in sources]
    return [Scenario(eagerly, f"{api}-{label}", 2e-4, 2e-5, api, covers, source=x) for label, x in zip(labels, sources)]


OPS = """angle as_complex as_real as_strided complex conj eig eigh eigvals eigvalsh fft_c2c fft_c2r fft_r2c gcd
gumbel_softmax imag lstsq lu_unpack poisson real tensor_unfold""".split()  # noqa: SIM905
NEW = {"api": "2.6"}
SCALAR = {"api": "2.6", "zero_dim": True}
STACK = np.stack([SQUARE, SQUARE.T])
CASES = [
    *each("2.3", BOTH + EAGER + SEEDED, OPS),
    *each("2.6", BOTH + EAGER + LATER + LATER_EAGER, OPS),
    Case("solve", "batch", X=STACK, Y=floats(2, 3, 2), **NEW),
    Case("triangular_solve", "unit", X=STACK, Y=floats(2, 3, 2), unitriangular=True, **NEW),
    Case("cholesky_solve", "upper", X=floats(2, 3, 2), Y=np.triu(STACK), upper=True, **NEW),
    Case("svd", "values", "S", X=floats(2, 3, 4), **NEW),
    Case("qr", "tall", ("Q", "R"), X=floats(2, 4, 3), **NEW),
    Case("lu", "square", ("Out", "Pivots", "Infos"), X=STACK, **NEW),
    Case("matrix_rank", "tolerance", X=STACK, tol=1.9, use_default_tol=False, **SCALAR),
    Case("slogdeterminant", "batch", Input=STACK, **SCALAR),
    Case("multi_dot", "three", X=[floats(2, 3), floats(3, 4), floats(4, 2)], **SCALAR),
    Case("frame", "last", X=floats(2, 7), frame_length=3, hop_length=2, axis=-1, **NEW),
    Case("overlap_add", "last", X=floats(2, 3, 4), hop_length=2, axis=-1, **NEW),
    Case("bincount", "weighted", X=ints(4, 6), Weights=floats(6), **NEW),
    Case("histogram", "range", X=floats(9), bins=3, min=-1, max=1, **NEW),
    Case("mode", "kept", ("Out", "Indices"), X=ints(3, 2, 6), axis=1, keepdim=True, **SCALAR),
    Case("logcumsumexp", "rows", X=floats(2, 4), axis=1, **NEW),
    Case("renorm", "columns", X=floats(3, 4), p=2.0, axis=1, max_norm=0.9, **NEW),
    Case("fill_diagonal", "wrapped", X=floats(7, 3), value=2.0, wrap=True, **NEW),
    Case("fill_diagonal_tensor", "above", X=floats(3, 4), Y=floats(3), offset=1, **NEW),
    Case("polygamma", "second", "out", x=floats(4, low=0.5, high=3), n=2, **NEW),
    Case("nextafter", "pairs", "out", x=floats(4), y=floats(4), **NEW),
    *(Case(op, "rows", ("out", "indices"), x=floats(2, 4), axis=1, dtype=3, **NEW) for op in ("cummax", "cummin")),
    *(Case(op, "plain", "out", x=floats(4), **NEW) for op in ("i0", "i0e", "i1", "i1e")),
]
