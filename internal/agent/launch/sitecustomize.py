"""Runs the hooks beside this file as Python starts, and then the sitecustomize that it hides, if there is one.

Any Python of the job reads this file, so it must also be valid in Python 2.
"""

import importlib
import os
import sys

here = os.path.dirname(os.path.abspath(__file__))
for name in sorted(os.listdir(here)):
    if name.startswith("stint_") and name.endswith(".py") and sys.version_info[0] >= 3:
        importlib.import_module(name[: -len(".py")])

sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != here]
this = sys.modules.pop(__name__)
try:
    importlib.import_module(__name__)
except ImportError as error:
    if getattr(error, "name", __name__) != __name__:
        raise
finally:
    sys.modules.setdefault(__name__, this)
