"""Splits a text into words."""

import inflection


def split(text: str) -> list[str]:
    return [inflection.singularize(word) for word in text.split()]
