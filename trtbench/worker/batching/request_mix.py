"""The lengths of a library's requests, and those at which a bucket may end."""

import math
from collections.abc import Sequence

import numpy as np

from trtbench.files.samples import has_samples
from trtbench.spec.description import Tensor
from trtbench.spec.settings import RunSettings
from trtbench.spec.traffic import RequestMix
from trtbench.worker.runtime.feed import feeds_of

from .library import Extent, SampleLibrary, library_of


def request_mix(inputs: Sequence[Tensor], settings: RunSettings) -> RequestMix | None:
    library = library_of(inputs, settings)
    if not library and has_samples(settings.inputs):
        library = SampleLibrary(inputs, settings, feeds_of(inputs, settings))
    if not library:
        return None
    rows = range(len(library.rows))
    ends, shares = [], []
    if len(library.axes.places) == 1:
        lengths = np.array([row.lengths[0] for row in library.rows])
        if library.order is not None:
            lengths = lengths[library.order]
        ends = _ends(library, steps=2 if settings.backend.uses_gpu else 4)
        counts = np.bincount(np.searchsorted(ends, lengths), minlength=len(ends))
        ends = np.array(ends)[counts > 0].tolist()
        shares = (counts[counts > 0] / lengths.size).tolist()
    return RequestMix(
        lengths=ends,
        shares=shares,
        largest_batch=library.largest_size(library.longest(rows)),
        profiles=library.profile_shapes(),
    )


def _ends(library: SampleLibrary, steps: int) -> list[int]:
    """Round lengths, so many `steps` from one power of 2 to the next, and those of the profiles.

    A model may take only multiples of some length, so these keep any that the samples share.
    """
    (lengths,) = library.distinct_lengths
    unit = math.gcd(*lengths) or 1
    ends = set()
    for length in lengths:
        step = max((1 << length.bit_length()) // (2 * steps), 1)
        round_length = math.ceil(length / step) * step // unit * unit
        (least,) = library.fitted(Extent(1, (length,))).lengths
        (end,) = library.fitted(Extent(1, (min(round_length, lengths[-1]),))).lengths
        ends.add(max(least if least > length else end, 1))
    return sorted(ends)
