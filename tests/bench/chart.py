"""The chart of the burst.

It has no background, and every colour is a mid-tone that reads on white and on near-black. A media query would follow
the reader's system, which need not match the page that shows the image.
"""

from __future__ import annotations

from collections.abc import Mapping
from html import escape

from tests.bench.figures import duration

WIDTH, LEFT, RIGHT, TOP, ROW, BAR = 680, 175, 70, 58, 32, 20
TEXT, OURS, OTHERS = "#737b85", "#2f7de1", "#9099a3"


def draw(title: str, subtitle: str, seconds: Mapping[str, float]) -> str:
    bars = sorted(seconds.items(), key=lambda bar: bar[1])
    height = TOP + ROW * len(bars)
    per_second = (WIDTH - LEFT - RIGHT) / bars[-1][1]
    summary = escape(f"{title}: " + ", ".join(f"{name} {duration(time)}" for name, time in bars))
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" viewBox="0 0 {WIDTH} {height}"',
        f'     role="img" font-family="system-ui, Helvetica, Arial, sans-serif" font-size="14" fill="{TEXT}">',
        f"  <title>{summary}</title>",
        f'  <text y="18" font-size="16" font-weight="600">{escape(title)}</text>',
        f'  <text y="39" font-size="13">{escape(subtitle)}</text>',
        *(_bar(name, time, TOP + ROW * row, time * per_second) for row, (name, time) in enumerate(bars)),
        "</svg>",
    ]
    return "\n".join(lines) + "\n"


def _bar(name: str, seconds: float, top: int, length: float) -> str:
    is_ours = name.startswith("pg_recurring")
    emphasis = f' fill="{OURS}" font-weight="600"' if is_ours else ""
    baseline = top + BAR - 5
    return f"""  <g{emphasis}>
    <text x="{LEFT - 10}" y="{baseline}" text-anchor="end">{escape(name)}</text>
    <rect x="{LEFT}" y="{top}" width="{length:.1f}" height="{BAR}" rx="2" fill="{OURS if is_ours else OTHERS}"/>
    <text x="{LEFT + length + 8:.1f}" y="{baseline}">{duration(seconds)}</text>
  </g>"""
