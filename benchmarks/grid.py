"""Every setting of a grid at one rate. It prints their number, and those that keep the p99."""

import itertools
import sys
from dataclasses import replace
from pathlib import Path

from trtbench import LoadSettings, RunSettings
from trtbench.measure.case import Case
from trtbench.measure.harness import Harness
from trtbench.spec.traffic import Traffic

STREAMS, BATCHES, DELAYS_MS = (1, 2, 3, 4), (1, 2, 4, 8, 12, 16, 24, 32), (0, 0.25, 0.5, 1, 2, 4)


def holding(serving, rate, limit_ms):
    """One that cannot do the rate even with full batches waiting needs no traffic."""
    for streams, batch in itertools.product(STREAMS, BATCHES):
        full = Traffic(count=1, seconds=0.1, max_batch=batch, streams=streams)
        for delay in DELAYS_MS if serving.probe(full).load.achieved_per_s > 0.97 * rate else ():
            own = replace(full, rate_per_s=rate, count=int(rate), max_delay_s=delay / 1e3)
            served = serving.probe(own)
            if not served.load.overloaded and served.metrics["request_ms"].p99 <= limit_ms:
                yield f"batch {batch}, {delay} ms, {streams} streams"


if __name__ == "__main__":
    engine, rate, limit_ms = sys.argv[1], *map(float, sys.argv[2:])
    load = LoadSettings(rate_per_s=rate, max_batch=max(BATCHES))
    settings = RunSettings(require_graph=True, streams=max(STREAMS), load=load)
    print(len(STREAMS) * len(BATCHES) * len(DELAYS_MS))
    with Harness() as harness, harness.serving(Case("", Path(engine), settings), "") as serving:
        for line in holding(serving, rate, limit_ms):
            print(line)
