#!/usr/bin/env python3
"""Draw the race's results as an SVG bar chart, in multiples of the floor."""

import argparse
import json
import math
import sys
from html import escape
from pathlib import Path
from typing import Any, NamedTuple


class Panel(NamedTuple):
    workload: str
    key: str
    title: str
    unit: str


HEADLINE = Panel("real", "cpu_us_per_turn", "CPU per turn: 1,000 agents, streamed over TLS and HTTP/2", "µs")
BENEATH = [
    Panel("burst", "cpu_us_per_turn", "CPU per turn, short tasks", "µs"),
    Panel("long", "cpu_us_per_turn", "CPU per turn, long tasks", "µs"),
    Panel("hold", "kib_per_task", "Memory per live agent", "KiB"),
]
FLOOR = "floor"
LABELS = {
    FLOOR: "Bare loop",
    "regie": "Regie",
    "regie-bin": "Regie with its store",
    "regie-stream": "Regie, streamed",
    "rig": "Rig",
    "autoagents": "AutoAgents",
}

MARGIN, NAMES, WIDTH, FIGURE, HEAD, ROW, BAR = 16, 152, 880, 62, 62, 26, 14

# The chart brings its own background, because a page's theme need not match the system's.
STYLE = """
text { font: 13px system-ui, sans-serif; fill: #1f2328 }
.back { fill: #fff } .bar { fill: #afb8c1 } .bar.own { fill: #2f6fbf }
.title, text.own { font-weight: 600 } .note { font-size: 12px; fill: #59636e }
@media (prefers-color-scheme: dark) {
  text { fill: #e6edf3 } .note { fill: #9198a1 }
  .back { fill: #0d1117 } .bar { fill: #565f69 } .bar.own { fill: #5b9bea }
}
"""


def figures(report: dict[str, Any], panel: Panel) -> dict[str, float]:
    """One panel's figure for each runner that finished its workload."""
    rows = report["workloads"].get(panel.workload, {})
    if FLOOR not in rows:
        raise ValueError(f"no result for {FLOOR} in the workload {panel.workload}")
    values = {name: float(row[panel.key]) for name, row in rows.items()}
    for name, value in values.items():
        if not 0 < value < math.inf:
            raise ValueError(f"{panel.key} of {name} in {panel.workload} is {value}; run more tasks")
    return values


def text(x: float, y: float, style: str, words: str) -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" class="{style}">{escape(words)}</text>'


def band(report: dict[str, Any], panels: list[Panel], top: int) -> tuple[list[str], int]:
    """Panels side by side, after the names of their runners, and where they end."""
    columns = [figures(report, panel) for panel in panels]
    found = dict.fromkeys(name for values in columns for name in values)
    names = [name for name in LABELS if name in found] + [name for name in found if name not in LABELS]
    rows = [(name, top + HEAD + ROW * at, "own" if name.startswith("regie") else "") for at, name in enumerate(names)]
    width = (WIDTH - 2 * MARGIN - NAMES) // len(panels)

    parts = [text(MARGIN, y + BAR - 2, style, LABELS.get(name, name)) for name, y, style in rows]
    for index, (panel, values) in enumerate(zip(panels, columns, strict=True)):
        x = MARGIN + NAMES + width * index
        parts.append(text(x, top + 28, "title", panel.title))
        parts.append(text(x, top + 46, "note", f"{panel.workload}: 1× is {values[FLOOR]:,.1f} {panel.unit}"))
        for name, y, style in rows:
            if name not in values:
                parts.append(text(x, y + BAR - 2, "note", "no result"))
                continue
            length = max(1.0, (width - FIGURE) * values[name] / max(values.values()))
            parts.append(f'<rect class="bar {style}" x="{x}" y="{y}" width="{length:.1f}" height="{BAR}" rx="2"/>')
            parts.append(text(x + length + 6, y + BAR - 2, style, f"{values[name] / values[FLOOR]:.2f}×"))
    return parts, top + HEAD + ROW * len(names)


def draw(report: dict[str, Any]) -> str:
    headline, middle = band(report, [HEADLINE], 0)
    beneath, bottom = band(report, BENEATH, middle)
    height = bottom + 36
    caption = "Multiples of a bare HTTP loop. Shorter is better. Each panel has its own scale."
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" '
        f'viewBox="0 0 {WIDTH} {height}" role="img">',
        f"<title>CPU and memory of agent runtimes. {caption}</title>",
        f"<style>{STYLE}</style>",
        f'<rect class="back" width="{WIDTH}" height="{height}" rx="6"/>',
        *headline,
        *beneath,
        text(MARGIN, height - MARGIN, "note", caption),
        "</svg>\n",
    ]
    return "\n".join(parts)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, help="a file written by `race --json`")
    parser.add_argument("svg", type=Path, help="where to write the chart")
    args = parser.parse_args()
    try:
        args.svg.write_text(draw(json.loads(args.results.read_text(encoding="utf-8"))), encoding="utf-8")
    except (KeyError, TypeError):
        sys.exit(f"error: {args.results} was not written by `race --json`")
    except (OSError, ValueError) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
