"""Has Python run and import from the job's copy whatever it would take from the folder that the job was submitted from."""

import os
import sys

SOURCE = os.path.realpath(os.environ.get("STINT_SOURCE_DIR", ""))
COPY = os.path.realpath(os.environ.get("STINT_WORK_DIR", ""))


def lies_in(folder: str, path: str) -> bool:
    return (path + os.sep).startswith(folder + os.sep)


def is_shipped(path: str) -> bool:
    # A folder whose files are all ignored is shipped empty.
    return os.path.isfile(path) or os.path.isfile(path + ".py") or any(files for _, _, files in os.walk(path))


def in_copy(path: str) -> str:
    if not isinstance(path, str) or not os.path.isabs(path) or "site-packages" in path:
        return path
    real = os.path.realpath(path)
    if not lies_in(SOURCE, real) or lies_in(COPY, real):
        return path
    copy = COPY + real[len(SOURCE) :]
    # What the snapshot left out, or what is linked back to the folder, stays where it is.
    return copy if os.path.realpath(copy) != real and is_shipped(copy) else path


def finder_in_copy(entry: str) -> object:
    """Is a path hook, for the folders that a program adds to sys.path later."""
    copy = in_copy(entry)
    if copy == entry or not os.path.isdir(copy):
        raise ImportError
    for hook in sys.path_hooks:
        try:
            return hook(copy)
        except ImportError:
            pass
    raise ImportError


def redirect_imports() -> None:
    sys.path[:] = [in_copy(entry) for entry in sys.path]
    sys.path_hooks.insert(0, finder_in_copy)  # type: ignore[arg-type]
    # For some layouts setuptools installs a finder in place of a path.
    for name, finder in list(sys.modules.items()):
        if name.startswith("__editable__"):
            mapping = getattr(finder, "MAPPING", {})
            mapping.update({package: in_copy(path) for package, path in mapping.items()})
            for paths in getattr(finder, "NAMESPACES", {}).values():
                paths[:] = [in_copy(path) for path in paths]


def redirect_script() -> None:
    """Starts again if a shell script or a launcher named the user's script. Python has not opened it yet."""
    command = list(getattr(sys, "orig_argv", []))
    if not command or not sys.argv[0].endswith(".py"):
        return
    script = os.path.abspath(sys.argv[0])
    if in_copy(script) != script:
        command[len(command) - len(sys.argv)] = in_copy(script)
        os.execv(sys.executable, [sys.executable] + command[1:])


if "STINT_SOURCE_DIR" in os.environ and "STINT_WORK_DIR" in os.environ:
    redirect_script()
    redirect_imports()
