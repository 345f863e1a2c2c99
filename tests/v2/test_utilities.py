"""Paddle 2's downloads, hub, profiler, devices and Model: what can't be recorded, and properties of the rest."""

import functools
import hashlib
import http.server
import io
import json
import os
import tarfile
import threading
import zipfile

import numpy as np
import pytest

from fluid_on_torch.compat.importer.facade import facade
from fluid_on_torch.core import dialect, printing
from fluid_on_torch.dygraph.base import guard
from fluid_on_torch.framework import mode

paddle = facade("paddle")


@pytest.fixture(autouse=True)
def eager_2_3(monkeypatch):
    monkeypatch.setattr(dialect, "_chosen", dialect.DIALECTS["2.3"])
    with guard():
        paddle.seed(0)
        yield


@pytest.fixture
def site(tmp_path, monkeypatch):
    """A folder, and its address on a server of our own."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    (folder := tmp_path / "site").mkdir()
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=folder)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield folder, f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_weights_are_fetched_once_and_checked(site, tmp_path, monkeypatch):
    (folder, address), download = site, paddle.utils.download
    monkeypatch.setattr(download, "WEIGHTS_HOME", str(tmp_path / "cache"))
    (folder / "net.pdparams").write_bytes(b"weights")
    checksum = hashlib.md5(b"weights").hexdigest()
    path = download.get_weights_path_from_url(f"{address}/net.pdparams", checksum)
    assert path == str(tmp_path / "cache" / "net.pdparams")
    (folder / "net.pdparams").write_bytes(b"damaged")
    assert download.get_weights_path_from_url(f"{address}/net.pdparams", checksum) == path
    with pytest.raises(RuntimeError, match="what arrived has MD5"):
        download.get_weights_path_from_url(f"{address}/net.pdparams", "0" * 32)
    assert os.listdir(tmp_path / "cache") == ["net.pdparams"] and download._md5check(path, checksum)


@pytest.mark.parametrize(("members", "top"), [(["a/b", "a/c"], "a"), (["one"], "one"), (["a", "b/c"], "pack")])
def test_an_archive_is_unpacked_to_its_top_entry(site, tmp_path, members, top):
    with zipfile.ZipFile(site[0] / "pack.zip", "w") as archive:
        for member in members:
            archive.writestr(member, member)
    for _ in range(2):
        assert paddle.utils.download.get_path_from_url(f"{site[1]}/pack.zip", str(tmp_path)) == str(tmp_path / top)
    assert (tmp_path / ("pack" if top == "pack" else "") / members[-1]).read_text() == members[-1]


def test_an_archive_stays_in_its_folder(site, tmp_path):
    with tarfile.open(site[0] / "pack.tar", "w") as archive:
        archive.addfile(tarfile.TarInfo("../../outside"), io.BytesIO())
    with pytest.raises(tarfile.FilterError):
        paddle.utils.download.get_path_from_url(f"{site[1]}/pack.tar", str(tmp_path / "cache"))
    assert not (tmp_path / "outside").exists()


def test_hub_reads_a_folder(tmp_path):
    (tmp_path / "hubconf.py").write_text('def twice(x):\n    "Doubles."\n    return 2 * x\n')
    assert paddle.hub.list(str(tmp_path), "local") == ["twice"]
    assert paddle.hub.help(str(tmp_path), "twice", "local") == "Doubles."
    assert paddle.hub.load(str(tmp_path), "twice", "local", x=4) == 8
    with pytest.raises(RuntimeError, match="no model 'thrice'"):
        paddle.hub.load(str(tmp_path), "thrice", "local")


def test_optional_imports_and_deprecation():
    assert paddle.utils.try_import("json") is json
    with pytest.raises(ImportError, match="pip install absent_package"):
        paddle.utils.try_import("absent_package.part")
    with pytest.warns(DeprecationWarning, match="since 2.0: use paddle.abs"):
        assert paddle.utils.deprecated("paddle.abs", "2.0", level=1)(abs)(-1) == 1
    with pytest.raises(RuntimeError, match="deprecated"):
        paddle.utils.deprecated(level=2)(abs)(-1)


def test_dlpack_shares_memory():
    x = paddle.zeros([2])
    paddle.utils.dlpack.from_dlpack(paddle.utils.dlpack.to_dlpack(x))[0] = 3
    assert x.tolist() == [3, 0]


def test_the_profiler_follows_its_schedule(tmp_path, capsys):
    profiler = paddle.profiler
    schedule = profiler.make_scheduler(closed=1, ready=0, record=2, repeat=1)
    with profiler.Profiler(scheduler=schedule, on_trace_ready=profiler.export_chrome_tracing(tmp_path)) as session:
        for step in range(5):
            with profiler.RecordEvent(f"turn {step}"):
                session.step_info()
            session.step(4)
    (trace,) = tmp_path.iterdir()
    names = {event.get("name", "") for event in json.loads(trace.read_text())["traceEvents"]}
    assert {name for name in names if name.startswith("turn")} == {"turn 1", "turn 2"}
    session.export(tmp_path / "again.json")
    session.summary()
    assert "turn 2" in capsys.readouterr().out and "samples/s" in session.step_info()


def test_a_generator_goes_back_to_its_state():
    state, first = paddle.get_rng_state(), paddle.rand([3])
    paddle.set_rng_state(state)
    assert paddle.rand([3]).tolist() == first.tolist()


def test_print_options(monkeypatch):
    monkeypatch.setattr(printing, "_options", dict(printing._options))
    paddle.set_printoptions(2, 4, 1)
    assert "[0.  , ..., 0.71]" in str(paddle.arange(6) / 7)


def test_a_py_layer_must_return_each_gradient():
    class Sum(paddle.autograd.PyLayer):
        forward = staticmethod(lambda ctx, *terms: sum(terms))
        backward = staticmethod(lambda ctx, gradient: gradient)

    x = paddle.to_tensor([1.0], stop_gradient=False)
    with pytest.raises(ValueError, match="each of the 2 tensors"):
        Sum.apply(x, x * 2).backward()


def test_a_model_prints_saves_and_exports(tmp_path, capsys):
    model, data = paddle.Model(paddle.nn.Linear(3, 1)), paddle.io.TensorDataset([paddle.rand([6, n]) for n in (3, 1)])
    model.prepare(paddle.optimizer.Adam(0.1, parameters=model.parameters()), paddle.nn.MSELoss())
    model.fit(data, data, batch_size=2, log_freq=2, num_iters=4)
    heads = [line.partition(" - loss: ")[0] for line in capsys.readouterr().out.splitlines()]
    assert heads[:7] == [
        "Epoch 1/2",
        "step 2/3",
        "step 3/3",
        "Eval begin...",
        "step 2/3",
        "step 3/3",
        "Eval samples: 6",
    ]
    assert heads[7:10] == ["Epoch 2/2", "step 1/3", "Eval begin..."]
    model.save(str(tmp_path / "net"), training=False)
    x = paddle.rand([2, 3])
    np.testing.assert_allclose(paddle.jit.load(str(tmp_path / "net"))(x), model.predict_batch(x)[0], rtol=1e-5)
    model.save(str(tmp_path / "net"))
    with pytest.raises(ValueError, match=r"weight is \[4, 1\], and of the shape \[3, 1\]"):
        paddle.Model(paddle.nn.Linear(4, 1)).load(str(tmp_path / "net"))


def test_margins_of_zero_give_the_plain_loss():
    functional, cosines, label = paddle.nn.functional, paddle.rand([5, 9]), paddle.randint(0, 9, [5])
    loss = functional.margin_cross_entropy(cosines, label, 1.0, 0.0, 0.0, 8.0)
    np.testing.assert_allclose(loss, functional.cross_entropy(cosines * 8, label), rtol=1e-5)
    assert functional.margin_cross_entropy(cosines, label, scale=8.0) > loss
    places, classes = functional.class_center_sample(label, 9, 7)
    assert classes[places].tolist() == label.tolist() and len(set(classes.tolist())) == 7


def test_attention_agrees_with_the_formula():
    q, k, v = np.random.RandomState(0).randn(3, 2, 4, 3, 5)
    weights = np.exp(np.einsum("bqhd,bkhd->bhqk", q, k) / 5**0.5) * np.tri(4)
    expected = np.einsum("bhqk,bkhd->bqhd", weights / weights.sum(-1, keepdims=True), v)
    function = facade("paddle.nn.functional").scaled_dot_product_attention
    np.testing.assert_allclose(function(*map(paddle.to_tensor, (q, k, v)), is_causal=True), expected, atol=1e-6)


IN_BOTH_MODES = """
p.median(x, 0), p.quantile(x, [0.2, 0.7], 1), p.nanmean(x), p.diff(x, axis=0), p.rot90(x), p.tensordot(x, x, [0])
p.fft.irfft(p.fft.rfft(x) * 2j), p.fft.fftshift(x), p.signal.stft(x, 2, 1).abs(), p.linalg.pinv(x), p.linalg.cov(x)
p.take(x, p.arange(5), 'wrap'), p.index_fill(x, p.arange(1), 0, 2.0), p.nn.functional.triplet_margin_loss(x, x * x, -x)
p.distribution.Normal(x, x * x).log_prob(x * 2), p.distribution.Categorical(x).entropy(), p.inner(x, x)
""".strip().splitlines()


@pytest.mark.parametrize("source", IN_BOTH_MODES, ids=range(len(IN_BOTH_MODES)))
def test_a_program_with_an_unknown_batch_agrees_with_dygraph(source):
    values = np.random.RandomState(1).randn(3, 4).astype("float32")
    expected = eval(source, {"p": paddle, "x": paddle.to_tensor(values)})
    with mode.guard(False), paddle.static.program_guard(program := paddle.static.Program()):
        results = eval(source, {"p": paddle, "x": paddle.static.data("x", [None, 4])})
        actual = paddle.static.Executor().run(program, {"x": values}, list(results))
    for found, wanted in zip(actual, expected, strict=True):
        np.testing.assert_allclose(found, wanted.numpy(), rtol=1e-5, atol=1e-6)


def test_save_takes_programs_and_the_binary_format(tmp_path):
    paddle.save(paddle.arange(3), tmp_path / "tensor", use_binary_format=True)
    assert (tmp_path / "tensor").read_bytes()[:4] == bytes(4) and paddle.load(tmp_path / "tensor").tolist() == [0, 1, 2]
    with mode.guard(False), paddle.static.program_guard(program := paddle.static.Program()):
        paddle.static.data("x", [None, 4]).tanh()
    paddle.save(program, file := io.BytesIO())
    file.seek(0)
    assert [op.type for op in paddle.load(file).global_block().ops] == ["tanh"]


@pytest.mark.parametrize("level", ["O0", "O1"])
@pytest.mark.parametrize("eager", [True, False])
def test_a_model_learns_and_exports_in_each_mode(tmp_path, eager, level):
    static, x = paddle.static, np.random.RandomState(2).randn(8, 3).astype("float32")
    with mode.guard(eager), static.scope_guard(static.Scope()):
        model = paddle.Model(
            paddle.nn.Linear(3, 1), static.InputSpec([None, 3], name="x"), static.InputSpec([None, 1], name="y")
        )
        precision = {"level": level, "init_loss_scaling": 4.0}
        model.prepare(paddle.optimizer.SGD(0.2, model.parameters()), paddle.nn.MSELoss(), amp_configs=precision)
        losses = [model.train_batch([x], [x[:, :1]])[0] for _ in range(20)]
        model.save(str(tmp_path / "net"), training=False)
        expected = model.predict_batch([x])[0]
    assert losses[-1] < losses[0] / 20
    np.testing.assert_allclose(paddle.jit.load(str(tmp_path / "net"))(paddle.to_tensor(x)), expected, atol=1e-2)
