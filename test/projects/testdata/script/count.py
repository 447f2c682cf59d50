# /// script
# requires-python = ">=3.11"
# dependencies = ["humanize>=4.9"]
# ///
"""Say how many parameters there are."""

import humanize

print(humanize.intword(7_000_000_000), "parameters")
