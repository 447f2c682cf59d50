"""Tells the agent which Python the job has started, and which packages it can import.

It runs as each Python of the job starts, so it imports nothing slow. It must work in Python 3.6.
The report is a file beside this one, with a line of KIND, NAME and VALUE, separated by tabs, for each fact.
"""

import atexit
import os
import sys

HERE = os.path.dirname(os.path.abspath(__file__))
TOOL_MODULES = ("pip", "ensurepip", "venv", "virtualenv", "tensorboard")
CACHE_VARIABLES = ("HOME", "XDG_CACHE_HOME", "HF_HOME", "HF_DATASETS_CACHE", "HF_XET_CACHE", "HF_TOKEN_PATH", "TORCH_HOME")


def kind_of(command: "list[str]") -> str:
    """Tells the job's own script from a tool, such as conda or aws, that may have a Python of its own."""
    for word, following in zip(command, command[1:] + [""]):
        if word == "-m":
            return "tool" if following.split(".")[0] in TOOL_MODULES else "module"
        if word.endswith(".py"):
            installed = word.startswith("/") and "/lib/" in word
            return "tool" if installed else "script"
        if word == "-c" or "/" in word:
            break
    return "tool"


def version_in(metadata: str) -> str:
    """Takes a .dist-info or .egg-info, which is a folder or a file."""
    for path in (os.path.join(metadata, "METADATA"), os.path.join(metadata, "PKG-INFO"), metadata):
        if os.path.isfile(path):
            with open(path, encoding="utf-8", errors="replace") as lines:
                return next((line[len("Version:") :].strip() for line in lines if line.startswith("Version:")), "")
    return ""


def packages_in(folder: str) -> "list[tuple[str, str, str]]":
    packages = []
    try:
        for entry in sorted(os.listdir(folder)):
            if not entry.endswith((".dist-info", ".egg-info")):
                continue
            name, version = (os.path.splitext(entry)[0].split("-") + [""])[:2]
            # The name is enough as a rule, and opening hundreds of files on a network disk is slow.
            if not version[:1].isdigit() or "_" in version:
                version = version_in(os.path.join(folder, entry))
            packages.append(("package", name, version))
    except OSError:
        pass  # sys.path may name a zip file, or a folder that is missing
    return packages


def caches() -> "list[tuple[str, str, str]]":
    return [("cache", name, os.path.abspath(os.path.expanduser(os.environ[name]))) for name in CACHE_VARIABLES if os.environ.get(name)]


def write(name: str, facts: "list[tuple[str, str, str]]") -> None:
    path = os.path.join(HERE, name + ".report")
    partial = path + "." + str(os.getpid())
    with open(partial, "wb") as file:
        file.write(os.fsencode("".join("\t".join(fact) + "\n" for fact in facts)))
    os.replace(partial, path)


def report_caches(at_start: "list[tuple[str, str, str]]") -> None:
    """A script often sets HF_HOME itself, just before its imports."""
    try:
        if caches() != at_start:
            write("exit", caches())
    except (OSError, ValueError):
        pass


def report(kind: str) -> None:
    if "/builds-v" in sys.prefix:
        return  # uv builds each package in an environment of its own
    try:
        facts = [("python", "version", sys.version.split()[0]), ("python", "path", sys.executable or "")]
        for folder in sys.path:
            facts += packages_in(folder)
        write(kind, facts + caches())
        atexit.register(report_caches, caches())
    except (OSError, ValueError):
        pass  # the job matters more than its record


if __name__ == "__main__":
    report("probed-" + kind_of(sys.argv[1:]))
else:
    report(kind_of(getattr(sys, "orig_argv", [])[1:] or getattr(sys, "argv", [])))
