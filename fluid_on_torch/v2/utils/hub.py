"""`paddle.hub`: models from the `hubconf.py` of a folder or a repository. That file is code, and is run."""

from __future__ import annotations

import builtins
import importlib.util
import os
import runpy
import shutil
import sys
from typing import Any

from fluid_on_torch.framework.checks import check_choice
from fluid_on_torch.v2.utils.download import get_path_from_url

__all__ = ["HUB_DIR", "help", "list", "load"]

HUB_DIR = os.path.expanduser("~/.cache/paddle/hub")
_ARCHIVES = {
    "github": ("https://github.com/{}/archive/{}.zip", "main"),
    "gitee": ("https://gitee.com/{}/repository/archive/{}.zip", "master"),
}


def _folder(repo: str, source: str, force_reload: bool) -> str:
    """The files of "owner/name" or "owner/name:branch"."""
    address, usual = _ARCHIVES[source]
    name, _, branch = repo.partition(":")
    folder = os.path.join(HUB_DIR, f"{name}_{branch or usual}".replace("/", "_").replace("\\", "_"))
    if force_reload or not os.path.isdir(folder):
        staging = f"{folder}.part"
        shutil.rmtree(staging, ignore_errors=True)
        fresh = get_path_from_url(address.format(name, branch or usual), staging)
        shutil.rmtree(folder, ignore_errors=True)
        os.replace(fresh, folder)
        shutil.rmtree(staging)
    return folder


def _entries(repo_dir: str, source: str, force_reload: bool) -> dict[str, Any]:
    check_choice("paddle.hub", "source", source, ("local", *_ARCHIVES))
    folder = repo_dir if source == "local" else _folder(repo_dir, source, force_reload)
    sys.path.insert(0, folder)
    try:
        names = runpy.run_path(os.path.join(folder, "hubconf.py"), run_name="hubconf")
    finally:
        sys.path.remove(folder)
    if missing := [name for name in names.get("dependencies", ()) if importlib.util.find_spec(name) is None]:
        raise RuntimeError(f"{repo_dir} needs packages that aren't installed: {', '.join(missing)}")
    return {name: value for name, value in names.items() if callable(value) and not name.startswith("_")}


def _entry(repo_dir: str, model: str, source: str, force_reload: bool) -> Any:
    entries = _entries(repo_dir, source, force_reload)
    if model not in entries:
        raise RuntimeError(f"{repo_dir} has no model {model!r}. It has: {', '.join(sorted(entries))}")
    return entries[model]


def list(repo_dir: str, source: str = "github", force_reload: bool = False) -> builtins.list[str]:
    """The names of the models. `source` is "github", "gitee" or "local"."""
    return sorted(_entries(repo_dir, source, force_reload))


def help(repo_dir: str, model: str, source: str = "github", force_reload: bool = False) -> str | None:
    """A model's docstring."""
    return _entry(repo_dir, model, source, force_reload).__doc__


def load(repo_dir: str, model: str, source: str = "github", force_reload: bool = False, **kwargs: Any) -> Any:
    """Build a model, with `kwargs` as its arguments."""
    return _entry(repo_dir, model, source, force_reload)(**kwargs)
