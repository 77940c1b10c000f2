"""`python -m demo.picture` draws the README's picture from the recorded result."""

import html
from pathlib import Path

from rich.console import Console

import trtbench
from trtbench.report.formats import terminal
from trtbench.report.sections import result

RECORDED = Path(__file__).with_name("recorded.json")
PICTURE = RECORDED.parent.parent / "docs" / "run.svg"


def draw():
    console = Console(width=80, force_terminal=True, color_system="standard", no_color=False)
    with console.capture() as captured:
        console.print("$ trtbench run resnet18.engine", style="green")
        terminal.show(result.result_parts(trtbench.load(RECORDED), False), console)
    # Rich's own export takes its font from the network.
    rows = html.escape(captured.get()).replace("\x1b[0m  \x1b[2m", "  ").splitlines()  # one span for a heading
    text = "".join(f'<text x="16" y="{28 + 19 * i}">{row}</text>\n' for i, row in enumerate(rows))
    looks = {1: 'font-weight="700"', 2: 'fill="#999"', 32: 'fill="#8d8"', 33: 'fill="#eb5"'}
    for code, look in looks.items():
        text = text.replace(f"\x1b[{code}m", f"<tspan {look}>")
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="680" height="{24 + 19 * len(rows)}" '
        'fill="#eee"><style>text{font:14px monospace;white-space:pre}</style>\n'
        '<rect width="100%" height="100%" rx="8" fill="#1c1e24"/>\n' + text.replace("\x1b[0m", "</tspan>") + "</svg>\n"
    )


if __name__ == "__main__":
    PICTURE.write_text(draw(), encoding="utf-8")
