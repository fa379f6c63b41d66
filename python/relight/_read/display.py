"""A checkpoint as a tree that folds, for notebooks."""

import html
import re
from collections import defaultdict
from collections.abc import Callable

_MOST_ROWS = 2000
"""A notebook keeps what it shows, and a model may have 200,000 tensors."""
_LONGEST_TEXT = 120

Rows = list[tuple[list[str], str]]
"""The parts of a name that are not yet shown, and the name."""


def as_html(title: str, names: list[str], describe: Callable[[str], str]) -> str:
    tracked = _grouped([(re.split(r"[/.]", name), name) for name in names])
    share = max(_MOST_ROWS // max(len(tracked), 1), 1)
    shown = [row for rows in list(tracked.values())[:_MOST_ROWS] for row in rows[:share]]
    more = f"<div>and {len(names) - len(shown)} more</div>" if len(shown) < len(names) else ""
    return _folder(title, _tree(shown, describe) + more, " open")


def _grouped(rows: Rows) -> dict[str, Rows]:
    groups = defaultdict(list)
    for row in rows:
        groups[row[0][0]].append(row)
    return groups


def _tree(rows: Rows, describe: Callable[[str], str], depth: int = 0) -> str:
    parts = []
    for head, group in _grouped(rows).items():
        below = [(rest[1:], name) for rest, name in group if rest[1:]]
        if len(group) > 1 and below and depth < 8:
            parts.append(_folder(head, _tree(below, describe, depth + 1)))
            group = [row for row in group if not row[0][1:]]
        for rest, name in group:
            text = describe(name)
            text = text if len(text) <= _LONGEST_TEXT else text[:_LONGEST_TEXT] + "..."
            label, title = html.escape(".".join(rest)), html.escape(name)
            parts.append(f'<div title="{title}">{label} <code>{html.escape(text)}</code></div>')
    return "".join(parts)


def _folder(label: str, content: str, attributes: str = "") -> str:
    summary = f"<summary>{html.escape(label)}</summary>"
    return (
        f'<details{attributes}>{summary}<div style="margin-left: 1.5em">{content}</div></details>'
    )
