"""A metric that is a function in the user's own file. Only a worker may make one."""

import inspect
from collections.abc import Mapping

import numpy as np

from trtbench.errors import InputError
from trtbench.files import user_code
from trtbench.files.arrays import SavedArray
from trtbench.files.dtypes import Array
from trtbench.files.inputs import read_sources
from trtbench.files.samples import Sample
from trtbench.spec.accuracy_goal import Goal

from .scorer import Arrays, Score, Scorer, Unscorable


class UserMetric(Scorer):
    """A call of `function(new, reference)` for each sample, or of `function(outputs, labels)`.

    A parameter named `inputs` gets the sample's own arrays.
    """

    def __init__(self, goal: Goal, reference: Arrays, samples: Mapping[str, Sample]) -> None:
        self._goal = goal
        self._samples = samples
        self._function = user_code.load_function(goal.metric)
        with user_code.blaming(user_code.file_of(goal.metric), f"Inspecting {goal.metric}"):
            parameters = list(inspect.signature(self._function).parameters)
        self._takes_inputs = "inputs" in parameters[2:]
        self.takes_labels = parameters[1:2] in (["labels"], ["label"])
        self.outputs = (goal.output,) if goal.output else tuple(reference)

    def against_reference(self, sample: str, new: Arrays, reference: Arrays) -> list[Score]:
        if self.takes_labels:
            raise InputError(f"{self._goal.metric} takes labels.", "Give them with --labels.")
        return self._call(sample, self._argument(new), self._argument(reference))

    def against_labels(self, sample: str, outputs: Arrays, labels: Array) -> list[Score]:
        return self._call(sample, self._argument(outputs), labels.copy())

    def _argument(self, outputs: Arrays) -> Array | Arrays:
        """A copy, since other metrics read the same arrays afterwards."""
        if self._goal.output:
            return outputs[self._goal.output].copy()
        return {name: array.copy() for name, array in outputs.items()}

    def _inputs(self, name: str) -> dict[str, Array]:
        sample = self._samples.get(name)
        sources = read_sources(sample.inputs, sample.position) if sample else {}
        arrays = {}
        for input_name, source in sources.items():
            if isinstance(source, SavedArray):
                arrays[input_name] = source.read()
        if not arrays:
            raise InputError(
                f"{self._goal.metric} takes inputs, and none were given as arrays.",
                "Give --input a data loader, NumPy files or a folder of those.",
            )
        return arrays

    def _call(self, sample: str, *arguments: object) -> list[Score]:
        metric = self._goal.metric
        keywords = {"inputs": self._inputs(sample)} if self._takes_inputs else {}
        doing = f"On the sample '{sample}', {metric}" if sample else metric
        with user_code.blaming(user_code.file_of(metric), doing):
            returned = self._function(*arguments, **keywords)
            values = np.asarray(returned)
        if values.dtype.kind not in "biuf" or not values.size or values.squeeze().ndim > 1:
            raise InputError(
                f"{doing} returned {repr(returned)[:40]}.",
                "Return a number, or one for each item of the batch. Higher must be better.",
            )
        numbers = values.astype(np.float64).ravel()
        if not (np.abs(numbers) < 1e100).all():
            raise Unscorable("the function returned NaN or infinity")
        return [Score(number) for number in numbers.tolist()]
