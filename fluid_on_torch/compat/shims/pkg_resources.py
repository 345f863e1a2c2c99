"""The parts of `pkg_resources` that scripts use, for where setuptools no longer brings it."""

from __future__ import annotations

import importlib
import os
import pkgutil
import sys
from importlib import metadata
from pathlib import Path
from typing import IO, Any, NamedTuple

from packaging.requirements import Requirement
from packaging.version import parse as parse_version

from fluid_on_torch.core import dialect

__all__ = [
    "DistributionNotFound",
    "VersionConflict",
    "declare_namespace",
    "fixup_namespace_packages",
    "get_distribution",
    "iter_entry_points",
    "parse_version",
    "require",
    "resource_exists",
    "resource_filename",
    "resource_listdir",
    "resource_stream",
    "resource_string",
]

PADDLE = ("paddlepaddle", "paddlepaddle-gpu")


class DistributionNotFound(Exception):
    """It is not installed."""


class VersionConflict(Exception):
    """Another version is installed."""


class Distribution(NamedTuple):
    """An installed project."""

    project_name: str
    version: str
    location: str

    @property
    def key(self) -> str:
        return self.project_name.lower()

    @property
    def parsed_version(self) -> Any:
        return parse_version(self.version)


def get_distribution(dist: str) -> Distribution:
    """The project that meets a requirement such as "numpy>=1.16". Paddle has the version of the dialect in force."""
    wanted = Requirement(dist)
    try:
        if wanted.name.lower() in PADDLE:
            found = Distribution(wanted.name, dialect.current().version, str(Path(__file__).parents[3]))
        else:
            installed = metadata.distribution(wanted.name)
            found = Distribution(installed.name, installed.version, str(installed.locate_file("")))
    except metadata.PackageNotFoundError:
        raise DistributionNotFound(f"{wanted.name} is not installed") from None
    if not wanted.specifier.contains(found.version, prereleases=True):
        raise VersionConflict(f"{dist} is required, but {found.version} is installed")
    return found


def require(*requirements: str | list[str]) -> list[Distribution]:
    return [get_distribution(one) for given in requirements for one in ([given] if isinstance(given, str) else given)]


def iter_entry_points(group: str, name: str | None = None) -> Any:
    return (point for point in metadata.entry_points(group=group) if name in (None, point.name))


def declare_namespace(packageName: str) -> None:
    package = sys.modules[packageName]
    package.__path__ = pkgutil.extend_path(package.__path__, packageName)


def resource_filename(package_or_requirement: str, resource_name: str) -> str:
    """The path of a file that lies beside a module."""
    return os.path.join(os.path.dirname(str(importlib.import_module(package_or_requirement).__file__)), resource_name)


def resource_exists(package_or_requirement: str, resource_name: str) -> bool:
    return os.path.exists(resource_filename(package_or_requirement, resource_name))


def resource_listdir(package_or_requirement: str, resource_name: str) -> list[str]:
    return os.listdir(resource_filename(package_or_requirement, resource_name))


def resource_stream(package_or_requirement: str, resource_name: str) -> IO[bytes]:
    return open(resource_filename(package_or_requirement, resource_name), "rb")


def resource_string(package_or_requirement: str, resource_name: str) -> bytes:
    return Path(resource_filename(package_or_requirement, resource_name)).read_bytes()


def fixup_namespace_packages(path_item: str, parent: str | None = None) -> None:
    """Nothing to do, since no namespace package is declared through this module. pytest calls it if we are imported."""
