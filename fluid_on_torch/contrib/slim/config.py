"""A Compressor's YAML configuration."""

from __future__ import annotations

import inspect
import warnings
from pathlib import Path
from typing import Any

from fluid_on_torch.contrib.slim import distillation, pruning, search
from fluid_on_torch.contrib.slim.quantization.strategy import QuantizationStrategy

CLASSES = {name: getattr(module, name) for module in (distillation, pruning, search) for name in module.__all__}
CLASSES["QuantizationStrategy"] = QuantizationStrategy
MAX_BYTES = 1 << 22
_SECTIONS = ("pruners", "quantizers", "distillers", "controllers", "strategies")
_SETTINGS = ("epoch", "init_model", "checkpoint_path", "eval_epoch", "strategies")


class ConfigFactory:
    """Builds the objects that a YAML file describes, and keeps its `compressor` section. No YAML tag runs code."""

    def __init__(self, config: Any) -> None:
        self.instances: dict[str, Any] = {}
        self.compressor: dict[str, Any] = {}
        self.version: int | None = None
        self._read(Path(config), ())

    def instance(self, name: str) -> Any:
        """The object of this name, or None."""
        return self.instances.get(name)

    def _read(self, path: Path, includers: tuple[Path, ...]) -> None:
        import yaml  # Of the `legacy` extra.

        if path.resolve() in includers:
            raise ValueError(f"{path} includes itself")
        if path.stat().st_size > MAX_BYTES:
            raise ValueError(f"{path} is over the limit of {MAX_BYTES:,} bytes for a configuration")
        try:
            document = yaml.safe_load(path.read_bytes())
        except yaml.reader.ReaderError as error:
            raise ValueError(f"{path} is not text in UTF-8, so save it as that: {error}") from None
        except (yaml.YAMLError, ValueError) as error:
            raise ValueError(f"{path} is not plain YAML: {error}") from None
        except RecursionError:
            raise ValueError(f"{path} is nested too deeply") from None
        if not isinstance(document, dict):
            raise ValueError(f"{path} must hold a mapping of sections, got {type(document).__name__}")
        _warn_of_strays(str(path), document, ("version", "include", "compressor", *_SECTIONS))
        for section in ("compressor", *_SECTIONS):
            if not isinstance(document.get(section) or {}, dict):
                raise ValueError(f"{path}: the {section} section must be a mapping, got {document[section]!r:.60}")
        self.version = self.version or int(document.get("version", 1))
        for included in document.get("include") or ():
            self._read(Path(included.strip()), (*includers, path.resolve()))
        for section in _SECTIONS:
            for name, description in (document.get(section) or {}).items():
                if name not in self.instances:
                    self.instances[name] = self._build(f"{path}: {name}", dict(description))
        if settings := document.get("compressor"):
            _warn_of_strays(f"{path}: compressor", settings, _SETTINGS)
            if "epoch" not in settings:
                raise ValueError(f"{path}: the compressor section needs `epoch`")
            names = settings.get("strategies") or []
            if unknown := [name for name in names if name not in self.instances]:
                raise ValueError(f"{path}: the compressor lists the strategy {unknown[0]}, which is not defined")
            self.compressor |= settings | {"strategies": [self.instances[name] for name in names]}

    def _build(self, where: str, description: dict[str, Any]) -> Any:
        kind = description.pop("class", None)
        if kind not in CLASSES:
            raise NotImplementedError(f"{where} has the class {kind}; those implemented are {', '.join(CLASSES)}")
        known = inspect.signature(CLASSES[kind]).parameters
        _warn_of_strays(where, description, known)
        return CLASSES[kind](**{key: self._resolve(value) for key, value in description.items() if key in known})

    def _resolve(self, value: Any) -> Any:
        if isinstance(value, list):
            return list(map(self._resolve, value))
        if isinstance(value, str):
            return None if value.lower() == "none" else self.instances.get(value, value)
        return value


def _warn_of_strays(where: str, given: Any, known: Any) -> None:
    if strays := [str(key) for key in given if key not in known]:
        warnings.warn(f"{where} has no setting {', '.join(strays)}; Paddle drops that too", stacklevel=2)
