"""Results as Markdown tables, printed row by row, and as a chart."""

import html
import statistics
from collections.abc import Mapping


def header(*titles: str) -> None:
    print("\n| " + " | ".join(titles) + " |\n|---|" + "---:|" * (len(titles) - 1))


def row(*cells: str) -> None:
    print("| " + " | ".join(cells) + " |", flush=True)


def ms(value: float) -> str:
    return f"{value:#.3g}".rstrip(".") if value < 1000 else f"{value:.0f}"


def times(ratio: float) -> str:
    return f"{ratio:.2f}x"


def summary(speedups: Mapping[str, float]) -> str:
    values = speedups.values()
    if not values:
        return "no workload matches"
    return f"geometric mean {times(statistics.geometric_mean(values))}, lowest {times(min(values))}"


def chart(title: str, speedups: Mapping[str, float]) -> str:
    """An SVG with a bar for each speed-up, and a line at 1."""
    left, top, pitch = 220, 40, 24
    unit = 420 / max(1, *speedups.values())
    bottom = top + pitch * len(speedups)
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="700" height="{bottom + 26}" '
        'font-family="sans-serif" font-size="13">',
        '<rect width="100%" height="100%" fill="white"/>',
        f'<text x="12" y="24" font-weight="bold">{html.escape(title)}</text>',
    ]
    for number, (label, speedup) in enumerate(speedups.items()):
        y = top + number * pitch
        lines += [
            f'<text x="{left - 8}" y="{y + 14}" text-anchor="end">{html.escape(label)}</text>',
            f'<rect x="{left}" y="{y}" width="{speedup * unit:.0f}" height="18" fill="#c2571a"/>',
            f'<text x="{left + speedup * unit + 6:.0f}" y="{y + 14}">{times(speedup)}</text>',
        ]
    even = round(left + unit)
    lines += [
        f'<path d="M{even} {top - 4}V{bottom}" stroke="black" stroke-dasharray="3"/>',
        f'<text x="{even}" y="{bottom + 16}" text-anchor="middle">equal</text>',
    ]
    return "\n".join([*lines, "</svg>\n"])
