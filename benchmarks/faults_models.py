"""Small networks with one fault planted in the middle, at the node `/planted`."""

import numpy as np

from .graph import Graph

NODE = "/planted"


def _step(g, kind, x, constant, name=None):
    return g.op(kind, x, g.constant(constant), name=name)


def _scaled(factor):
    def plant(g, x):
        x = _step(g, "Mul", x, factor, NODE)
        return _step(g, "Mul", _step(g, "Mul", x, factor**-0.5), factor**-0.5)

    return plant


def _rms_norm(factor):
    def plant(g, x):
        x = _step(g, "Mul", x, factor)
        return g.op("Div", x, g.op("Sqrt", g.op("ReduceMean", g.op("Mul", x, x, name=NODE))))

    return plant


def _product(g, x):
    return g.norm(g.op("MatMul", x, g.random((64, 64), 8000), name=NODE), 64, "/after")


def _softmax(g, x):
    powers = g.op("Exp", _step(g, "Mul", x, 6), name=NODE)
    return g.op("Div", powers, g.op("ReduceMean", powers, axes=[-1]))


def _logarithm(g, x):
    return g.op("Log", g.op("Softmax", _step(g, "Mul", x, 5), name=NODE))


def _epsilon(g, x):
    dead = g.op("Relu", _step(g, "Sub", x, 100))
    return g.op("Add", x, g.op("Div", dead, g.op("Sqrt", _step(g, "Add", dead, 1e-12, NODE))))


def _angle(g, x):
    return g.op("Sin", _step(g, "Add", x, 3000), name=NODE)


def _non_zero(g, x):
    count = g.op("ReduceMean", g.op("Cast", g.op("NonZero", x, name=NODE), to=1))
    return g.op("Add", x, count)


# Each fault's cause, and what plants it.
PLANTED = {
    "a large scale": ("overflow", _scaled(5e4)),
    "a large square": ("overflow", _rms_norm(300)),
    "a large product": ("overflow", _product),
    "a softmax written out": ("overflow", _softmax),
    "a small scale": ("underflow", _scaled(1e-8)),
    "a small square": ("underflow", _rms_norm(1e-4)),
    "a softmax's logarithm": ("underflow", _logarithm),
    "an epsilon": ("underflow", _epsilon),
    "an offset": ("rounding", lambda g, x: _step(g, "Sub", _step(g, "Add", x, 2e3), 2e3, NODE)),
    "a large angle": ("rounding", _angle),
    "a remainder": ("rounding", lambda g, x: _step(g, "Sub", _step(g, "Mul", _step(
        g, "Add", x, 500), 2), 1000, NODE)),
    "an unknown operator": ("build", lambda g, x: g.op("Unheard", x, name=NODE)),
    "a size from the data": ("build", _non_zero),
}  # fmt: skip


def network(plant=None, blocks=8, dtype=np.float32, is_steady=False):
    """Residual blocks of five nodes each, with `plant` after half of them.

    If it `is_steady`, each block adds the input, so that any number of them keep errors small.
    """
    g = Graph(dtype)
    x = g.input("x", [16, 64])
    for block in range(blocks):
        at = f"/block{block}"
        y = g.op("Tanh", g.linear(x, 64, 64, at), scope=at)
        x = g.norm(g.op("Add", "x" if is_steady else x, y, scope=at), 64, at)
        if plant and block == blocks // 2:
            x = plant(g, x)
    g.output(x, "y", [16, 64])
    return g
