from kernels._version import version
from kernels.tiles import SIZE


def main():
    print(f"tiles of {SIZE} in version {version}")
