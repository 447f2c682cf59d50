"""Say how many samples there are."""

import humanize
import inflection

print(humanize.intcomma(60000), inflection.pluralize("sample"), "by humanize", humanize.__version__)
