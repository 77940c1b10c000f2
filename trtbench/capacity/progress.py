"""How far a search for capacity has got, counted in seconds of traffic."""

from trtbench.measure.progress import Progress


class TrafficCount:
    """A count that drives the progress bar. `probes` is a guess of how many there will be."""

    def __init__(self, progress: Progress, probes: int, confirm_s: float, most_s: float) -> None:
        self._progress = progress
        self._probes = probes
        self._confirm_s = confirm_s
        self._most_s = most_s  # of probes
        self._served_s = 0.0

    def probing(self, seconds: float) -> None:
        left_s = min(self._probes * seconds, self._most_s - self._served_s)
        self._begin(seconds, max(left_s, 2 * seconds) + self._confirm_s)
        self._probes -= 1

    def confirming(self, seconds: float) -> None:
        self._begin(seconds, seconds)

    def _begin(self, seconds: float, left_s: float) -> None:
        self._progress.seconds(self._served_s, left_s)
        self._served_s += seconds
