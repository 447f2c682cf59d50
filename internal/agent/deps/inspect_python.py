"""Prints what an environment that is built on top of this Python needs to know of it."""

import json
import os
import site
import sys
import sysconfig


def main() -> None:
    sites = [folder for folder in sys.path if os.path.basename(folder) in ("site-packages", "dist-packages")]
    sites = [folder for folder in sites if folder != site.USER_SITE and os.path.isdir(folder)]
    installed = [name for folder in sites for name in sorted(os.listdir(folder)) if name.endswith((".dist-info", ".egg-info"))]
    description = {
        "executable": sys.executable,
        "version": ".".join(map(str, sys.version_info[:3])),
        "sites": sites,
        "scripts": sysconfig.get_path("scripts"),
        "installed": installed,
    }
    json.dump(description, sys.stdout)


main()
