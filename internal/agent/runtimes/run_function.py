"""Calls FILE:FUNCTION, with `--key value` arguments as keywords."""

from __future__ import annotations

import importlib.util
import inspect
import os
import re
import sys
from collections.abc import Callable
from typing import Any, NoReturn

BOOLEANS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


def refuse(message: str, code: int) -> NoReturn:
    print(f"stint: {message}", file=sys.stderr)
    sys.exit(code)


def load(target: str) -> Callable[..., Any]:
    path, _, name = target.rpartition(":")
    stem = os.path.splitext(os.path.basename(path))[0]
    spec = importlib.util.spec_from_file_location(stem, path)
    if not os.path.isfile(path) or spec is None or spec.loader is None:
        refuse(f"cannot call {target}: there is no Python file {path}", 127)
    sys.path[0] = os.path.dirname(os.path.abspath(path))
    module = importlib.util.module_from_spec(spec)
    sys.modules.setdefault(stem, module)
    spec.loader.exec_module(module)
    function: Callable[..., Any] | None = getattr(module, name, None)
    if not callable(function):
        refuse(f"cannot call {target}: {path} has no function {name}", 127)
    return function


def split(words: list[str]) -> tuple[list[str], dict[str, str]]:
    """Returns the positional and keyword arguments. A --key with no value is true."""
    positional: list[str] = []
    keywords: dict[str, str] = {}
    while words:
        word = words.pop(0)
        if word == "--":
            return positional + words, keywords
        if not word.startswith("--"):
            positional.append(word)
            continue
        key, equals, value = word[2:].partition("=")
        if not equals:
            value = words.pop(0) if words and not words[0].startswith("--") else "true"
        keywords[key.replace("-", "_")] = value
    return positional, keywords


def convert(parameter: inspect.Parameter, text: str) -> object:
    """Text stays text, unless the annotation or else the default is an int, float or bool."""
    hint = type(parameter.default) if parameter.annotation is parameter.empty else parameter.annotation
    name = hint.__name__ if isinstance(hint, type) else str(hint)
    kind = re.sub(r"(typing\.)?Optional\[(.*)\]|(.*) \| None", r"\2\3", name)
    try:
        if kind == "bool":
            return BOOLEANS[text.lower()]
        return {"int": int, "float": float}.get(kind, str)(text)
    except (KeyError, ValueError):
        refuse(f"argument {parameter.name} takes a value of type {kind}, not {text!r}", 2)


def main() -> None:
    target = sys.argv[1]
    sys.argv = [target.rpartition(":")[0], *sys.argv[2:]]
    function = load(target)
    signature = inspect.signature(function)
    positional, keywords = split(sys.argv[1:])
    try:
        call = signature.bind(*positional, **keywords)
    except TypeError as error:
        refuse(f"cannot call {target}{signature}: {error}", 2)
    for name, value in call.arguments.items():
        if isinstance(value, str):
            call.arguments[name] = convert(signature.parameters[name], value)
    result = function(*call.args, **call.kwargs)
    if inspect.iscoroutine(result):
        import asyncio

        asyncio.run(result)


if __name__ == "__main__":
    main()
