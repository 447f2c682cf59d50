"""Calls a function of adapters.py when one of a few modules has been imported.

It runs as each Python of the job starts, so it imports nothing slow. It must work in Python 3.6.
"""

import os
import sys
from importlib.machinery import ModuleSpec, SourceFileLoader
from types import ModuleType

ADAPTERS = {
    "accelerate.commands.utils": "adapt_accelerate",
    "distributed.client": "adapt_dask",
    "jax._src.clusters": "adapt_jax_clusters",
    "jax._src.lib": "adapt_jax_gloo",
    "torch.distributed.argparse_util": "adapt_torchrun",
}
for package in ("lightning.fabric", "lightning_fabric"):
    ADAPTERS[package + ".cli"] = "adapt_fabric_run"
    ADAPTERS[package + ".plugins.environments"] = "adapt_lightning"

SOURCE = os.path.join(os.path.dirname(os.path.abspath(__file__)), "adapters.py")


def adapt(name: str, module: ModuleType) -> None:
    try:
        # This folder has left sys.path by now.
        adapters = ModuleType("stint_adapters")
        SourceFileLoader(adapters.__name__, SOURCE).exec_module(adapters)
        getattr(adapters, ADAPTERS[name])(module)
    except (AttributeError, ImportError, OSError) as error:
        # Another release may be laid out differently. A job on one node loses little by it.
        if os.environ.get("STINT_NODES", "1") != "1":
            print(f"stint: {name} could not be told of the job's nodes, so give it their ranks and address yourself: {error}", file=sys.stderr)


class Finder:
    def find_spec(self, name: str, path: "list[str] | None" = None, target: "ModuleType | None" = None) -> "ModuleSpec | None":
        if name not in ADAPTERS:
            return None
        # Those in front have passed it over, or have asked this one in turn.
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]  # type: ignore[arg-type]
        specs = (finder.find_spec(name, path, target) for finder in later if hasattr(finder, "find_spec"))
        spec = next(filter(None, specs), None)
        # Other loaders may serve many modules.
        if spec is not None and isinstance(spec.loader, SourceFileLoader):
            execute = spec.loader.exec_module

            def execute_and_adapt(module: ModuleType) -> None:
                execute(module)
                adapt(name, module)

            spec.loader.exec_module = execute_and_adapt  # type: ignore[method-assign]
        return spec


sys.meta_path.insert(0, Finder())  # type: ignore[arg-type]
