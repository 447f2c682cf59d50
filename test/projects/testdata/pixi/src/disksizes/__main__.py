"""Print each argument as a size."""

import sys

import humanize
from tabulate import tabulate

print(tabulate([["size", humanize.naturalsize(size)] for size in sys.argv[1:]], tablefmt="plain"))
print(f"on Python {sys.version_info.major}.{sys.version_info.minor}")
