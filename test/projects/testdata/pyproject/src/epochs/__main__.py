"""Name an epoch."""

import humanize

print("the", humanize.ordinal(3), "epoch")
