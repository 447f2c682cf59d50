"""Points editable installs at the job's copy of the folder that it was submitted from."""

import os
import sys


def in_copy(path: str) -> str:
    source = os.path.realpath(os.environ["STINT_SOURCE_DIR"])
    real = os.path.realpath(path)
    if not os.path.isabs(path) or os.path.commonpath([source, real]) != source:
        return path
    copy = os.path.normpath(os.path.join(os.environ["STINT_WORK_DIR"], os.path.relpath(real, source)))
    # What the snapshot left out or only linked, such as a virtual environment, stays where it is.
    shipped = os.path.exists(copy) or os.path.exists(copy + ".py")
    return copy if shipped and os.path.realpath(copy) != real else path


def redirect() -> None:
    sys.path[:] = [in_copy(entry) for entry in sys.path]
    # For some layouts setuptools installs a finder in place of a path.
    for name, finder in list(sys.modules.items()):
        if name.startswith("__editable__"):
            mapping = getattr(finder, "MAPPING", {})
            mapping.update({package: in_copy(path) for package, path in mapping.items()})
            for paths in getattr(finder, "NAMESPACES", {}).values():
                paths[:] = [in_copy(path) for path in paths]


if "STINT_SOURCE_DIR" in os.environ and "STINT_WORK_DIR" in os.environ:
    redirect()
