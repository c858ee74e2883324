"""Draws one conversation's history and prompts, turn by turn, as SVG that follows the reader's light or dark theme."""

import math
import re
from collections.abc import Mapping
from xml.sax.saxutils import escape

from foldline.replay.playing import Played

_WIDTH, _HEIGHT = 760, 340
_LEFT, _RIGHT, _TOP, _BOTTOM = 64, 600, 56, 296
_COLOURS = ("#2f7de1", "#1a9d7c", "#a463d6", "#d1495b")
_RECALL = "#e08a1e"
_STYLE = (
    "text{font:12px system-ui,sans-serif;fill:#57606a}.title{font-size:15px;font-weight:600;fill:#1f2328}"
    "rect{fill:#fff}line{stroke:#e4e7eb}polyline{fill:none;stroke-width:2;stroke-linejoin:round}"
    "@media(prefers-color-scheme:dark){rect{fill:#0d1117}line{stroke:#272d36}text{fill:#9aa4af}.title{fill:#e6edf3}}"
)


def chart(runs: Mapping[int, Played]) -> str:
    """`runs` are of one recording, by budget."""
    fullest = max(runs.values(), key=lambda run: len(run.points))
    history = [point.history_tokens for point in fullest.points] or [0]
    step = _round_step(max(history) / 4)
    top = step * max(math.ceil(max(history) / step), 1)

    def place(turn: int, tokens: int) -> tuple[float, float]:
        x = _LEFT + (_RIGHT - _LEFT) * turn / max(len(history) - 1, 1)
        return round(x, 1), round(_BOTTOM - (_BOTTOM - _TOP) * tokens / top, 1)

    def line(values: list[int], colour: str) -> str:
        points = " ".join(f"{x},{y}" for x, y in map(place, range(len(values)), values))
        return f'<polyline stroke="{colour}" points="{points}"/>'

    title = escape(re.sub(r"[^\x20-\ud7ff]", " ", f"Tokens in each request: {fullest.id[:60]}"))
    shapes = [f'<rect width="100%" height="100%" rx="8"/><text class="title" x="{_LEFT}" y="30">{title}</text>']
    for tokens in range(0, top + 1, step):
        y = place(0, tokens)[1]
        shapes.append(f'<line x1="{_LEFT}" x2="{_RIGHT}" y1="{y}" y2="{y}"/>')
        shapes.append(f'<text x="{_LEFT - 8}" y="{y + 4}" text-anchor="end">{tokens:,}</text>')
    for turn in range(stride := _round_step(len(history) / 6), len(history) + 1, stride):
        shapes.append(f'<text x="{place(turn - 1, 0)[0]}" y="{_BOTTOM + 18}" text-anchor="middle">{turn:,}</text>')
    shapes += [f'<text x="{_LEFT}" y="{_BOTTOM + 18}">turn</text>', line(history, "#8c959f")]
    legend = {"whole history": "#8c959f"}
    for index, (budget, run) in enumerate(sorted(runs.items(), reverse=True)):
        legend[f"prompt, budget {budget:,}"] = colour = _COLOURS[index % len(_COLOURS)]
        shapes.append(line([point.prompt_tokens for point in run.points], colour))
        recalls = [place(turn, point.prompt_tokens) for turn, point in enumerate(run.points) if point.recalled_tokens]
        shapes += [f'<circle cx="{x}" cy="{y}" r="3.5" fill="{_RECALL}"/>' for x, y in recalls]
    if any(point.recalled_tokens for run in runs.values() for point in run.points):
        legend["turn with recall"] = _RECALL
    for row, (label, colour) in enumerate(legend.items()):
        y = _TOP + 20 * row
        shapes.append(f'<circle cx="{_RIGHT + 16}" cy="{y}" r="4" fill="{colour}"/>')
        shapes.append(f'<text x="{_RIGHT + 26}" y="{y + 4}">{label}</text>')
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {_WIDTH} {_HEIGHT}" width="{_WIDTH}" role="img">'
    return "\n".join([opening, f"<title>{title}</title><style>{_STYLE}</style>", *shapes, "</svg>\n"])


def _round_step(least: float) -> int:
    """1, 2 or 5 times a power of ten."""
    power: int = 10 ** math.floor(math.log10(max(least, 1)))
    return next(power * factor for factor in (1, 2, 5, 10) if power * factor >= least)
