"""Executes a notebook: NOTEBOOK [EXCLUDED-TAG...] -- [--PARAMETER VALUE...].

The executed copy is saved beside it after every cell, so it outlives any failure.
"""

from __future__ import annotations

import ast
import keyword
import os
import re
import sys
from pathlib import Path
from typing import Any, NoReturn


def refuse(message: str, code: int) -> NoReturn:
    print(f"stint: {message}", file=sys.stderr)
    sys.exit(code)


try:
    import nbformat
    from jupyter_client.kernelspec import find_kernel_specs
    from nbclient import NotebookClient
    from nbclient.exceptions import CellExecutionError, DeadKernelError
except ImportError as missing:
    refuse(f"a notebook needs {missing.name}: list nbclient and ipykernel in the file that you give to --deps", 127)


class EchoingClient(NotebookClient):
    """Prints the cells' text as it comes, for the job's log."""

    def process_message(self, msg: dict[str, Any], cell: Any, cell_index: int) -> Any:
        content = msg["content"]
        if msg["msg_type"] == "stream":
            print(content["text"], end="", flush=True)
        elif msg["msg_type"] == "execute_result":
            print(content["data"].get("text/plain", ""), flush=True)
        return super().process_message(msg, cell, cell_index)


def read(path: Path) -> Any:
    try:
        data = path.read_bytes()
        encoding = "utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig"
        return nbformat.reads(data.decode(encoding), as_version=4)
    except OSError as error:
        refuse(f"cannot read the notebook {path}: {error.strerror}", 127)
    except (ValueError, AttributeError, nbformat.ValidationError) as error:
        refuse(f"{path} is not a notebook: {error}", 126)


def parse_parameters(words: list[str]) -> dict[str, str]:
    parameters = {}
    while words:
        word = words.pop(0)
        name, equals, value = word[2:].partition("=")
        name = name.replace("-", "_")
        if not word.startswith("--") or not (equals or words):
            refuse(f"a notebook takes parameters as --NAME VALUE, not {word!r}", 2)
        if not name.isidentifier() or keyword.iskeyword(name):
            refuse(f"the notebook parameter {name!r} is not a Python name", 2)
        parameters[name] = value if equals else words.pop(0)
    return parameters


def literal(name: str, text: str, defaults: str) -> str:
    """Returns Python for a value: a literal if it reads as one and its default is not a string."""
    if re.search(rf"""^{name}\s*(:[^=\n]*)?=\s*[rf]?["']""", defaults, re.MULTILINE):
        return repr(text)
    spelled = {"true": "True", "false": "False"}.get(text, text)
    try:
        ast.literal_eval(spelled)
    except (ValueError, SyntaxError, TypeError):
        return repr(text)
    return spelled.strip()


def tags(cell: Any) -> set[str]:
    return set(cell.metadata.get("tags", []))


def inject(notebook: Any, parameters: dict[str, str]) -> None:
    """Assigns the parameters after the cell tagged "parameters", or else first."""
    cells = [cell for cell in notebook.cells if "injected-parameters" not in tags(cell)]
    place = next((i + 1 for i, cell in enumerate(cells) if "parameters" in tags(cell)), 0)
    defaults = cells[place - 1].source if place else ""
    source = "\n".join(f"{name} = {literal(name, text, defaults)}" for name, text in parameters.items())
    cell = nbformat.v4.new_code_cell(source, metadata={"tags": ["injected-parameters"]})
    if notebook.nbformat_minor < 5:
        cell.pop("id", None)
    notebook.cells = [*cells[:place], cell, *cells[place:]]


def choose_kernel(notebook: Any) -> str:
    """A Python notebook often names a kernel that only its author's machine has."""
    spec = notebook.metadata.get("kernelspec", {})
    installed = find_kernel_specs()
    if spec.get("name") in installed:
        return str(spec["name"])
    if spec.get("language", "python") != "python":
        refuse(f"the notebook's kernel {spec.get('name')} is not installed", 127)
    if "python3" not in installed:
        refuse("a notebook needs ipykernel: list it in the file that you give to --deps", 127)
    return "python3"


def main() -> int:
    path, divider = Path(sys.argv[1]), sys.argv.index("--", 2)
    excluded, parameters = set(sys.argv[2:divider]), parse_parameters(sys.argv[divider + 1 :])
    notebook = read(path)
    if parameters:
        inject(notebook, parameters)
    notebook.cells = [cell for cell in notebook.cells if not tags(cell) & excluded]
    for cell in notebook.cells:
        if cell.cell_type == "code":
            cell.outputs, cell.execution_count = [], None

    # Only what lies in the working directory is a result.
    inside = Path.cwd().resolve() in path.resolve().parents
    copy = (path.parent if inside else Path()) / f"{path.stem}.out.ipynb"

    def save(**_: object) -> None:
        partial = copy.with_name(f".{copy.name}.{os.getpid()}")
        nbformat.write(notebook, str(partial))
        partial.replace(copy)

    client = EchoingClient(
        notebook,
        kernel_name=choose_kernel(notebook),
        timeout=None,
        startup_timeout=600,
        resources={"metadata": {"path": str(path.parent)}},
        on_cell_executed=save,
    )
    try:
        client.execute()
    except (CellExecutionError, DeadKernelError) as error:
        print(re.sub(r"\x1b\[[0-9;]*m", "", str(error)).strip(), file=sys.stderr)
        return 1
    finally:
        save()
    return 0


if __name__ == "__main__":
    sys.exit(main())
