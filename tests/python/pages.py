"""Reads the code on the pages of the manual."""

import re


def code_blocks(page):
    """Each with its language."""
    return re.findall(r"(?ms)^```(\w+)\n(.*?)^```", page.read_text())


def apply_diff(path, diff):
    text = path.read_text()
    for hunk in diff.split("\n\n"):
        old, new = ("".join(re.findall(rf"(?m)^\{sign}(.*\n)", hunk + "\n")) for sign in "-+")
        assert text.count(old) == 1, old
        text = text.replace(old, new)
    path.write_text(text)
