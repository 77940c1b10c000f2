"""The memory that a console log tells of."""

import math
import re

from trtbench.trtexec_logs.figures import number

_BUILT = re.compile(r"\[TRT\] Total (Weights|Activation) Memory: (\d{1,18})(?: bytes)?$")
_CONTEXT = re.compile(
    r"(?:Created execution context with device memory size|Only allocated device memory [^:]*)"
    r": ([\d.e+-]+) MiB"
)


def read_memory(lines: list[str], gaps: list[str]) -> dict[str, int]:
    """The weights, and the activations of all contexts. What is left out is added to `gaps`."""
    built = [(match[1], int(match[2])) for match in map(_BUILT.match, lines) if match]
    # INT8 calibration builds an engine of its own first.
    weights = [size for what, size in built if what == "Weights"]
    memory = {"weights": weights[-1]} if weights else {}
    sizes = {size for what, size in built if what == "Activation"}
    contexts = [number(match[1]) * 2**20 for match in map(_CONTEXT.match, lines) if match]
    if contexts:  # these have six digits, and the builder's figure has them all
        memory["activations"] = sum(
            next((size for size in sizes if math.isclose(size, each, rel_tol=1e-5)), round(each))
            for each in contexts
        )
    elif len(sizes) == 1:
        memory["activations"] = sizes.pop()
    elif sizes:
        gaps.append("it gives several sizes of activation memory, and not which one ran.")
    return memory
