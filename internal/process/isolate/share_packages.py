"""Lets a job's virtual environment import the packages of the user's, and write nothing there."""

import os
import site
import sys
from importlib.machinery import SourceFileLoader


def share(venv: str, packages: str) -> None:
    if venv in site.PREFIXES:  # Python reads an environment's .pth files twice
        return
    # Some libraries look for their files in site.getsitepackages().
    site.PREFIXES.append(venv)
    keep_bytecode_out_of(packages)
    site.addsitedir(packages)


def keep_bytecode_out_of(packages: str) -> None:
    """Python writes the bytecode that a package lacks beside its source. This keeps it in the job's environment."""
    get_data, set_data = SourceFileLoader.get_data, SourceFileLoader.set_data

    def in_job(path: str) -> str:
        if isinstance(path, str) and path.startswith(packages + os.sep) and path.endswith(".pyc"):
            return os.path.join(sys.prefix, "bytecode") + path[len(packages) :]
        return path

    def get(loader: SourceFileLoader, path: str) -> bytes:
        own = in_job(path)
        return get_data(loader, own if own != path and os.path.exists(own) else path)

    def put(loader: SourceFileLoader, path: str, data: bytes, **options: int) -> None:
        set_data(loader, in_job(path), data, **options)

    SourceFileLoader.get_data = get  # type: ignore[method-assign, assignment]
    SourceFileLoader.set_data = put  # type: ignore[method-assign, assignment]
