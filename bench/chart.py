#!/usr/bin/env python3
"""Draws docs/speed.svg from the first table of docs/performance.md."""

import itertools
import math
from html import escape
from pathlib import Path

DOCS = Path(__file__).resolve().parents[1] / "docs"
WIDTH, ROW, TOP = 760, 20, 34
# Where a ratio of 1 lies, and how far each doubling reaches.
PARITY, DOUBLING = 270, 70
STYLE = """text { font: 12px sans-serif; fill: #24292f; dominant-baseline: middle }
.faint { fill: #57606a } .bar { fill: #d9822b } line { stroke: #d0d7de }"""


def rows() -> list[tuple[str, str, float]]:
    """Each workload with its fastest peer and its ratio."""
    lines = itertools.dropwhile(lambda line: not line.startswith("|"), (DOCS / "performance.md").open())
    table = itertools.takewhile(lambda line: line.startswith("|"), lines)
    header, _, *body = ([cell.strip().replace("`", "") for cell in line.split("|")] for line in table)
    name, peer, ratio = (header.index(title) for title in ("Workload", "Fastest peer", "Ratio"))
    return [
        (row[name].removesuffix(".gguf"), row[peer].split(",")[0], float(row[ratio][:-1])) for row in body
    ]


def position(ratio: float) -> int:
    return round(PARITY + DOUBLING * math.log2(ratio))


def chart(bars: list[tuple[str, str, float]]) -> str:
    height = TOP + ROW * len(bars) + 24
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}"><style>{STYLE}</style>',
        '<rect width="100%" height="100%" fill="white"/>',
        f'<text x="{PARITY}" y="14" font-weight="bold">Times as fast as the fastest peer</text>',
    ]
    for tick in (1, 2, 4, 8, 16):
        x = position(tick)
        parts.append(f'<line x1="{x}" x2="{x}" y1="{TOP - 4}" y2="{height - 22}"/>')
        parts.append(f'<text x="{x}" y="{height - 12}" text-anchor="middle" class="faint">{tick}×</text>')
    for index, (name, peer, ratio) in enumerate(bars):
        y, (left, right) = TOP + ROW * index, sorted([PARITY, position(ratio)])
        label = f'{ratio:.2f}× <tspan class="faint">{escape(peer)}</tspan>'
        parts.append(f'<text x="{PARITY - 12}" y="{y + 8}" text-anchor="end">{escape(name)}</text>')
        parts.append(f'<rect x="{left}" y="{y + 1}" width="{right - left}" height="13" class="bar"/>')
        parts.append(f'<text x="{right + 6}" y="{y + 8}">{label}</text>')
    return "\n".join([*parts, "</svg>\n"])


if __name__ == "__main__":
    (DOCS / "speed.svg").write_text(chart(rows()))
