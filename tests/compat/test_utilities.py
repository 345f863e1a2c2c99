"""Paddle's small modules: versions, text, decorators, logging and plots."""

import inspect
import logging

import pytest

from fluid_on_torch.compat.importer.facade import facade

paddle = facade("paddle")


def test_require_version():
    assert paddle.__version__ == paddle.version.full_version == "1.8.5"
    for bounds in [("1",), ("1.8.5.0",), ("1.6", "1.10"), ("1.8.5", "1.8.5")]:
        paddle.fluid.require_version(*bounds)
    for bounds in [("1.10",), ("1.5", "1.8")]:
        with pytest.raises(Exception, match=r"VersionError.*runs as 1\.8\.5"):
            paddle.fluid.require_version(*bounds)
    with pytest.raises(TypeError, match="min_version"):
        paddle.fluid.require_version(1.8)
    with pytest.raises(ValueError, match="max_version"):
        paddle.fluid.require_version("1", "2.0rc")


def test_text():
    compat = paddle.compat
    assert compat.to_text({"é".encode(): b"a", "b": 1.5}) == {"é": "a", "b": 1.5}
    words = ["é", b"a", None]
    assert compat.to_bytes(words, "latin-1", inplace=True) is words
    assert words == [b"\xe9", b"a", None]
    assert compat.to_text({b"a"}) == {"a"}
    assert [compat.round(0.5), compat.round(-2.5), compat.round(0.125, 2)] == [1, -3, 0.13]


def test_a_context_manager_keeps_its_signature():
    @paddle.fluid.wrapped_decorator.signature_safe_contextmanager
    def doubled(value=2):
        yield 2 * value

    with doubled() as result:
        assert result == 4
    assert str(inspect.signature(doubled)) == "(value=2)"


def test_logger(capsys):
    logger = paddle.fluid.log_helper.get_logger("test_logger", logging.INFO, fmt="<%(message)s>")
    logger.debug("hidden")
    logger.info("shown")
    assert capsys.readouterr().err == "<shown>\n"


def test_ploter(tmp_path):
    pytest.importorskip("matplotlib")
    curves = paddle.utils.plot.Ploter("train", "test")
    curves.append("train", 0, 1.5)
    curves.plot(str(tmp_path / "curves.png"))
    assert (tmp_path / "curves.png").read_bytes().startswith(b"\x89PNG")
    with pytest.raises(AssertionError, match="'other'"):
        curves.append("other", 0, 1)
