"""Draws panels of bars as SVG. Each panel has a linear scale of its own, from zero."""

from html import escape

COLUMNS, WIDTH, HEIGHT, LINE = 3, 300, 155, 17
NAMES, BARS = 98, 125


def draw(panels):
    """A panel is a title and its bars. A bar is a name, a value, its label, and whether the value is a lower bound."""
    width, height = COLUMNS * WIDTH, -(-len(panels) // COLUMNS) * HEIGHT + 30
    shapes = [f'<rect width="{width}" height="{height}" fill="white"/>']
    for index, (title, bars) in enumerate(panels):
        left, top = index % COLUMNS * WIDTH + 10, index // COLUMNS * HEIGHT + 22
        shapes.append(f'<text x="{left}" y="{top}" font-weight="bold">{escape(title)}</text>')
        longest = max(value for _, value, _, _ in bars)
        for line, (name, value, label, bound) in enumerate(bars, 1):
            x, y, length = left + NAMES, top + line * LINE, value / longest * BARS
            colour = "#0b62c4" if name in ("seamline", "default preset") else "#9aa3ad"
            paint = f'fill="none" stroke="{colour}" stroke-dasharray="3 2"' if bound else f'fill="{colour}"'
            shapes += [
                f'<text x="{x - 6}" y="{y}" text-anchor="end">{name}</text>',
                f'<rect x="{x}" y="{y - 10}" width="{length:.1f}" height="12" {paint}/>',
                f'<text x="{x + length + 5:.1f}" y="{y}">{escape(label)}</text>',
            ]
    note = "Shorter is better. A dashed bar was stopped at its cap, so its true length is greater."
    shapes.append(f'<text x="10" y="{height - 10}" fill="#57606a">{note}</text>')
    size = f'width="{width}" height="{height}" viewBox="0 0 {width} {height}"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12" fill="#1f2328">'
    return "\n".join([head, *shapes, "</svg>\n"])
