"""Prints the seconds that each phase of one comparison takes, summed over its waves."""

import sys
import time
from collections import Counter
from pathlib import Path

from trtbench import CompareSettings, RunSettings
from trtbench.compare.command import compare_paths
from trtbench.measure.harness import Harness
from trtbench.measure.progress import Progress


class Stopwatch(Progress):
    def __init__(self):
        self.seconds, self._phase, self._since = Counter(), "imports", time.perf_counter()

    def update(self, text, fraction=None):
        now = time.perf_counter()
        self.seconds[self._phase] += now - self._since
        self._phase, self._since = "loading side by side" if "rounds" in text else text, now


if __name__ == "__main__":
    engine, watch = Path(sys.argv[1]), Stopwatch()
    settings = [RunSettings(require_graph=True)], CompareSettings(resolution=0.002)
    with Harness(watch) as harness:
        compare_paths(harness, engine, [engine], *settings)
    watch.update("")
    for phase, seconds in watch.seconds.items():
        print(f"{phase[0].upper()}{phase[1:]}\t{seconds:.2f}")
