"""The wordstats command."""

import sys
from pathlib import Path

import humanize
from markupsafe import escape
from wordsplit import split


def main() -> None:
    words = split(" ".join(sys.argv[1:]))
    summary = f"{humanize.apnumber(len(words))} words: {' '.join(words)}"
    Path("summary.html").write_text(f"<p>{escape(summary)}</p>")
    print(summary)
