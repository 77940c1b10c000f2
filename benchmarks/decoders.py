"""Small decoders with the names and dimensions of real exports. Their weights are random.

A token's logits depend on every token before it and on its position, so a wrong cache, mask or
position gives other tokens.
"""

import numpy as np

from .graph import Graph

B, S, P = "batch_size", "sequence_length", "past_sequence_length"
TOTAL = f"{P} + {S}"


class _Decoder:
    def __init__(self, width, heads, vocabulary, dtype, seed=0):
        self.g, self.width, self.heads = Graph(dtype, seed), width, heads
        self.vocabulary = vocabulary

    def ints(self, values):
        return self.g.constant(values, np.int64)

    def size(self, tensor, axis):
        return self.g.op("Gather", self.g.op("Shape", tensor), self.ints(axis))

    def upto(self, start, end):
        return self.g.op("Range", start, end, self.ints(1))

    def widen(self, tensor, *axes):
        return self.g.op("Unsqueeze", tensor, self.ints(axes))

    def embed(self, ids, positions):
        g = self.g
        x = g.op("Gather", g.random((self.vocabulary, self.width), 1), ids, scope="/embed")
        angles = g.op("Cast", self.widen(positions, -1), to=1)
        angles = g.op("Mul", angles, g.constant(g.rng.random(self.width), np.float32))
        wave = g.op("Cast", g.op("Sin", angles), to=1 if g.dtype == np.float32 else 10)
        return g.op("Add", x, wave, scope="/embed")

    def split(self, x, scope):
        x = self.g.linear(x, self.width, self.width, scope)
        x = self.g.reshape(x, [0, 0, self.heads, self.width // self.heads], scope)
        return self.g.op("Transpose", x, scope=scope, perm=[0, 2, 1, 3])

    def attend(self, x, keys, values, allowed, at):
        g = self.g
        keys = g.op("Transpose", keys, scope=at, perm=[0, 1, 3, 2])
        y = g.op("MatMul", self.split(x, f"{at}/query"), keys, scope=at)
        y = g.op("Mul", y, g.constant(2 * (self.width // self.heads) ** -0.5), scope=at)
        if allowed:
            y = g.op("Where", allowed, y, g.constant(-1e4), scope=at)
        y = g.op("MatMul", g.op("Softmax", y, scope=at, axis=-1), values, scope=at)
        y = g.reshape(g.op("Transpose", y, scope=at, perm=[0, 2, 1, 3]), [0, 0, self.width], at)
        y = g.linear(y, self.width, self.width, f"{at}/out")
        return g.norm(g.op("Add", x, y, scope=at), self.width, at)

    def mlp(self, x, at):
        g, width = self.g, self.width
        y = g.op("Relu", g.linear(x, width, 2 * width, f"{at}/up"), scope=at)
        y = g.linear(y, 2 * width, width, f"{at}/down")
        return g.norm(g.op("Add", x, y, scope=at), width, at)

    def finish(self, x):
        logits = self.g.linear(x, self.width, self.vocabulary, "/head")
        self.g.output(logits, "logits", [B, S, self.vocabulary])
        return self.g


def _causal(d, tokens, mask):
    total = d.size(mask, 1)
    places = d.widen(d.upto(d.g.op("Sub", total, d.size(tokens, 1)), total), 1)
    allowed = d.g.op("LessOrEqual", d.upto(d.ints(0), total), places)
    return d.g.op("And", allowed, d.widen(d.g.op("Cast", mask, to=9), 1, 2))


def _text(d):
    """The embedded tokens of Optimum's inputs, and what each of them may attend to."""
    ids = d.g.input("input_ids", [B, S], np.int64)
    mask = d.g.input("attention_mask", [B, TOTAL], np.int64)
    return d.embed(ids, d.g.input("position_ids", [B, S], np.int64)), _causal(d, ids, mask)


def _attend_and_grow(d, x, allowed, layer, infix=""):
    g, at, both, width = d.g, f"/layer{layer}", [], d.width // d.heads
    for kind in ("key", "value"):
        past = g.input(f"past_key_values.{layer}.{infix}{kind}", [B, d.heads, P, width])
        joined = g.op("Concat", past, d.split(x, f"{at}/{kind}"), scope=at, axis=2)
        both.append(g.output(joined, f"present.{layer}.{infix}{kind}", [B, d.heads, TOTAL, width]))
    return d.attend(x, *both, allowed, f"{at}/attention")


def growing(layers=2, width=32, heads=2, vocabulary=97, dtype=np.float32, hears=False, seed=0):
    """As Optimum exports one. If it `hears`, it attends to `encoder_hidden_states` too."""
    d = _Decoder(width, heads, vocabulary, dtype, seed)
    g, (x, allowed) = d.g, _text(d)
    heard = hears and g.input("encoder_hidden_states", [B, "encoder_sequence_length", width])
    for layer in range(layers):
        at, x = f"/layer{layer}", _attend_and_grow(d, x, allowed, layer)
        if heard:
            keys, values = (d.split(heard, f"{at}/cross/{kind}") for kind in ("key", "value"))
            x = d.attend(x, keys, values, None, f"{at}/cross")
        x = d.mlp(x, f"{at}/mlp")
    return d.finish(x)


def in_place(layers=2, width=32, heads=2, vocabulary=97, dtype=np.float32, room=64):
    """Its cache has a fixed `room`, and ONNX's TensorScatter writes into it."""
    d = _Decoder(width, heads, vocabulary, dtype)
    g, cache = d.g, [B, heads, room, width // heads]
    g.opset = 24
    ids = g.input("input_ids", [B, S], np.int64)
    positions = g.input("position_ids", [B, S], np.int64)
    start = g.input("write_indices", [B], np.int64)
    x = d.embed(ids, positions)
    allowed = g.op("LessOrEqual", d.ints(np.arange(room)), d.widen(positions, 1, 3))
    for layer in range(layers):
        at, both = f"/layer{layer}", []
        for kind in ("key", "value"):
            past = g.input(f"past_key_values.{layer}.{kind}", cache)
            written = g.op("TensorScatter", past, d.split(x, f"{at}/{kind}"), start, scope=at)
            both.append(g.output(written, f"present.{layer}.{kind}", cache))
        x = d.mlp(d.attend(x, *both, allowed, f"{at}/attention"), f"{at}/mlp")
    return d.finish(x)


def sliced(width=32, vocabulary=97, room=48):
    """As sherpa-onnx exports Whisper: it slices its positions and its fixed cache at `offset`."""
    d = _Decoder(width, 1, vocabulary, np.float32)
    g, cache = d.g, [1, B, room, width]
    ids, start = g.input("tokens", [B, S], np.int64), g.input("offset", [1], np.int64)
    zero, along = d.ints([0]), d.ints([2])
    end = g.op("Add", start, g.op("Shape", ids, start=1))
    places = g.op("Slice", d.ints(np.arange(room)), start, end, zero)
    x, seen = d.embed(ids, places), []
    for kind in "kv":
        past = g.input(f"in_n_layer_self_{kind}_cache", cache)
        fresh = d.widen(g.linear(x, width, width, f"/{kind}"), 0)
        used = g.op("Concat", g.op("Slice", past, zero, start, along), fresh, axis=2)
        seen.append(g.op("Transpose", used, perm=[1, 0, 2, 3]))
        whole = g.op("Concat", used, g.op("Slice", past, end, d.ints([room]), along), axis=2)
        g.output(whole, f"out_n_layer_self_{kind}_cache", cache)
    keys = g.op("Slice", d.ints(np.arange(room)), zero, end, zero)
    allowed = g.op("LessOrEqual", keys, d.widen(places, 1))
    return d.finish(d.mlp(d.attend(x, *seen, allowed, "/attention"), "/mlp"))


def embedded(width=32):
    """As a vision-language model's decoder: it takes embeddings, and three rows of positions."""
    d = _Decoder(width, 2, 97, np.float32)
    g = d.g
    x = g.input("inputs_embeds", [B, S, width])
    allowed = _causal(d, x, g.input("attention_mask", [B, TOTAL], np.int64))
    positions = g.op("Cast", g.input("position_ids", [3, B, S], np.int64), to=1)
    angles = g.op("MatMul", g.op("Transpose", positions, perm=[1, 2, 0]), g.random((3, width), 1))
    x = g.op("Add", x, g.op("Sin", angles))
    return d.finish(d.mlp(_attend_and_grow(d, x, allowed, 0), "/mlp"))


def folded(rows=f"{B} x num_heads", width=32, heads=2):
    """As Optimum exported BLOOM: heads are folded into the batch, and the keys are transposed."""
    d = _Decoder(width, heads, 97, np.float32)
    g, each, (x, allowed), both = d.g, width // heads, _text(d), []
    for kind, axis in (("key", 2), ("value", 1)):
        before, after = [rows, each, each], [rows, each, each]
        before[axis], after[axis] = P, TOTAL
        fresh = g.op("Flatten", d.split(x, f"/{kind}"), axis=2)
        fresh = g.reshape(fresh, [0, -1, each], f"/{kind}")
        if kind == "key":
            fresh = g.op("Transpose", fresh, perm=[0, 2, 1])
        joined = g.op("Concat", g.input(f"past_key_values.0.{kind}", before), fresh, axis=axis)
        joined = g.output(joined, f"present.0.{kind}", after)
        if kind == "key":
            joined = g.op("Transpose", joined, perm=[0, 2, 1])
        shape = g.op("Concat", g.op("Shape", x, end=1), d.ints([heads, -1, each]), axis=0)
        both.append(g.op("Reshape", joined, shape))
    return d.finish(d.mlp(d.attend(x, *both, allowed, "/attention"), "/mlp"))


def hybrid(width=32, heads=2):
    """As ONNX Runtime GenAI exports one: a layer of linear attention, and then a usual one."""
    d = _Decoder(width, heads, 97, np.float32)
    g, each, (x, allowed) = d.g, width // heads, _text(d)
    past = g.input("past_key_values.0.conv_state", [B, width, 1])
    window = g.op("Concat", past, g.op("Transpose", x, perm=[0, 2, 1]), axis=2)
    last = g.op("Slice", window, d.ints([-1]), d.ints([1 << 30]), d.ints([2]))
    g.output(last, "present.0.conv_state", [B, width, 1])
    mixed = g.op("Conv", window, g.random((width, 1, 2), 1), group=width)
    x = g.op("Transpose", mixed, perm=[0, 2, 1])
    state = [B, heads, each, each]
    keys = g.op("Transpose", d.split(x, "/key"), perm=[0, 1, 3, 2])
    past = g.input("past_key_values.0.recurrent_state", state)
    summed = g.op("Add", past, g.op("MatMul", keys, d.split(x, "/value")))
    summed = g.output(summed, "present.0.recurrent_state", state)
    y = g.op("Transpose", g.op("MatMul", d.split(x, "/query"), summed), perm=[0, 2, 1, 3])
    x = g.op("Add", x, g.norm(g.reshape(y, [0, 0, width], "/linear"), width, "/linear"))
    return d.finish(d.mlp(_attend_and_grow(d, x, allowed, 1), "/mlp"))


def translator(width=32, heads=2):
    """As Optimum's merged decoders: the prefill makes the encoder's cache, under other names."""
    d = _Decoder(width, heads, 97, np.float32)
    g, (x, allowed), both = d.g, _text(d), []
    x = _attend_and_grow(d, x, allowed, 0, "decoder.")
    heard = g.input("encoder_hidden_states", [B, "encoder_sequence_length / 2", width])
    mask = g.input("encoder_attention_mask", [B, "encoder_mask_length"], np.int64)
    has_past = g.input("use_cache_branch", [1], np.bool_)
    cache = [B, heads, "encoder_sequence_length_out", width // heads]
    for kind in ("key", "value"):
        past = g.input(f"past_key_values.0.encoder.{kind}", cache)
        kept = g.op("Where", has_past, past, d.split(heard, f"/cross/{kind}"))
        both.append(g.output(kept, f"present.0.encoder.{kind}", cache))
    x = d.attend(x, *both, d.widen(g.op("Cast", mask, to=9), 1, 2), "/cross")
    return d.finish(d.mlp(x, "/mlp"))


def encoder(layers=1):
    g, width, frames = Graph(np.float32, seed=1), 32, 12
    x = g.input("input_features", [B, frames, 8])
    for layer in range(layers):
        x = g.op("Tanh", g.linear(x, width if layer else 8, width, f"/layer{layer}"))
    g.output(x, "last_hidden_state", [B, frames, width])
    return g
