"""`capacity` of requests with samples or lengths of their own: what to search, and the gain."""

import contextlib
import shlex
from collections.abc import Sequence
from dataclasses import replace

from trtbench.errors import GpuMemoryError, InputError, WrongOutputs
from trtbench.files.samples import as_typed
from trtbench.measure.case import Case
from trtbench.measure.harness import Harness
from trtbench.measure.serving import Serving
from trtbench.measure.stages import FOLDER, why_staged
from trtbench.models.source import model_source
from trtbench.spec import flags
from trtbench.spec.debug_command import flag_words
from trtbench.spec.declaration import changed
from trtbench.spec.result import PaddedToLongest, Run
from trtbench.spec.settings import RunSettings
from trtbench.spec.traffic import RequestMix
from trtbench.spec.traffic_settings import MOST_TIMED

from .buckets import CostModel, Plan, Times
from .contest import AS_GOOD, Contest
from .finalists import Finalist, start_search
from .goal import Goal, with_setting
from .last_plan import LastPlan
from .search import ROUGHLY, Search, Setting, Space, round_down
from .space import Choices, batch_limits, inputs_of, space_of, usable_ranges
from .steadiness import steadied

_OF_BUILD = (*flags.FOR_BUILD, *flags.named("--runtime --device --plugin"))
_GRID_LENGTHS = 5
_SLOW_BATCH_S = 0.15  # after which no larger one is timed
_SEARCH_S = 45.0  # of traffic
_PADDED_SEARCH_S = 15.0
_CONTEST_S = 8.0  # for each set of buckets
_FEW_TIMED = 8  # requests in a closed loop, while their cost is unknown


class SamplePlanner:
    """What chooses the buckets, and bounds the search, for a folder or a trace with lengths."""

    def __init__(self, harness: Harness, goal: Goal, choices: Choices) -> None:
        self._harness = harness
        self._goal = goal
        self._choices = choices
        self._applies = False
        self._padded: PaddedToLongest | None = None
        self.rivals: list[Finalist] = []  # padding to the longest, which chosen buckets must beat

    def spaces(self, settings: RunSettings) -> list[tuple[RunSettings, Space]]:
        """The space to search, with the settings to load it with. Other requests get none."""
        goal, choices = self._goal, self._choices
        kind = why_staged(goal.model, settings)
        if kind != FOLDER and (kind or not settings.load.trace):
            return []
        leasts, mosts = zip(*usable_ranges(self._harness, goal.model, settings, choices).values(), strict=True)
        batches = batch_limits(min(leasts), max(mosts), choices.max_batch)
        try:
            mix = self._mix(with_setting(settings, Setting(1, 0.0, batches[-1])))
        except InputError:  # samples that cannot share a batch can still be served
            if choices.max_batch or batches == [1]:
                raise
            batches = [1]
            mix = self._mix(with_setting(settings, Setting(1, 0.0, 1)))
        if not mix:
            return []
        self._applies = True
        goal.is_hurried = not settings.backend.uses_gpu
        if batches[-1] > mix.largest_batch and not choices.max_batch[1:]:
            batches = batch_limits(min(leasts), mix.largest_batch, ())
        if mix.lengths and (settings.buckets or choices.choose_buckets):
            return [self._bucketed(settings, mix, batches)]
        space = space_of(batches, choices.stream_counts(settings), choices)
        space = replace(space, mix=64 if mix.lengths else 0, seconds=_SEARCH_S)
        return [(self._timing(settings, _FEW_TIMED), space)]

    def _mix(self, settings: RunSettings) -> RequestMix | None:
        model = self._goal.model
        inputs = inputs_of(self._harness, model, settings, settings.load.max_batch)
        return self._harness.request_mix(model, inputs, settings)

    def _timing(self, settings: RunSettings, requests: int) -> RunSettings:
        """With a closed loop over only so many requests, unless something needs them all."""
        if self._goal.other_bounds or settings.expect or settings.save_outputs:
            return settings
        load = replace(settings.load, timed_requests=requests)
        return replace(settings, load=load)

    def _bucketed(self, settings: RunSettings, mix: RequestMix, batches: list[int]) -> tuple[RunSettings, Space]:
        """One worker, which pads to the longest, times the grid and gives the rate to beat."""
        goal, choices = self._goal, self._choices
        load = replace(settings.load, timed_requests=_FEW_TIMED // 2)
        wide = replace(settings, buckets=(mix.lengths[-1],), load=load)
        streams = list(choices.stream_counts(settings))
        while True:
            loaded = with_setting(wide, Setting(streams[-1], 0.0, batches[-1]))
            case = Case(goal.model.stem, goal.model, loaded)
            try:
                with self._harness.serving(case, f"Timing the lengths of {goal.name}") as serving:
                    compiles = serving.environment.runtime == "rtx"
                    times = _grid(serving, mix.lengths, batches)
                    model = CostModel(mix.lengths, mix.shares, times, goal.limit_s, compiles)
                    self._padded = self._padded_rates(serving, loaded, model, batches, streams)
                    break
            except WrongOutputs as error:
                error.remedy = f"{error.remedy} To pad nothing, give --max-batch 1 --buckets none."
                raise
            except (GpuMemoryError, InputError) as error:
                if streams[1:]:
                    streams.pop()
                elif batches[1:] and isinstance(error, GpuMemoryError):
                    batches.pop()
                else:
                    raise
        plan = model.best(batches[-1:] if choices.max_batch[1:] else batches, settings.buckets)
        if not settings.buckets:
            contesting = with_setting(loaded, Setting(streams[:2][-1], 0.0, batches[-1]))
            facts = mix, batches, contesting.streams, settings.build, settings.wants_graph, goal.limit_s
            memory = LastPlan(facts, model_source(goal.model).digest, serving.environment.gpu) if compiles else None
            plan = self._chosen(plan, model, contesting, memory)
        if settings.buckets or not plan.buckets[1:]:
            self.rivals = []
        # Where shapes are cheap, the search may overrule the estimate.
        most = plan.batch if compiles else 2 * plan.batch
        if not choices.streams and plan.buckets[2:]:  # each bucket holds a context for each stream
            streams = streams[:3]
        rate = model.rate(plan)
        space = self._space([batch for batch in batches if batch <= most], streams, rate, _SEARCH_S)
        if plan.buckets[1:] and settings.backend.uses_gpu and not settings.load.trace:
            space = replace(space, overlaps=True)
        settings = replace(settings, buckets=plan.buckets)
        return self._timing(settings, round(min(max(rate / 2, _FEW_TIMED), MOST_TIMED))), space

    def _chosen(self, estimate: Plan, model: CostModel, loaded: RunSettings, memory: LastPlan | None) -> Plan:
        """The estimate stands on the CPU, and where serving its rivals takes too long or too much memory.

        The last plan meets only the first rival, and stays if it is about as good, since it is compiled.
        """
        goal, rate = self._goal, model.rate(estimate)

        def search_of(plan: Plan) -> Search:
            space = self._space([plan.batch], [loaded.streams], rate, _CONTEST_S)
            space = replace(space, overlaps=not loaded.load.trace)
            return start_search(goal, serving, replace(loaded, buckets=plan.buckets), space)

        last = memory.read(estimate.buckets[-1]) if memory else None
        plan, worth = estimate, model.worth
        if loaded.backend.uses_gpu and goal.fewest_requests / rate < _CONTEST_S / 16:
            plan = last or estimate
            candidates = model.rivals(estimate)[:1] if last else model.rivals(estimate)
            if rivals := [rival for rival in candidates if rival != plan]:
                case, doing = Case(goal.model.stem, goal.model, loaded), f"Trying buckets for {goal.name}"
                with contextlib.suppress(GpuMemoryError, InputError), self._harness.serving(case, doing) as serving:
                    contest = Contest(model, search_of)
                    plan, worth = contest.best(rivals, plan), contest.worth
        if last and worth(last) > AS_GOOD * worth(plan):
            return last
        if memory:
            memory.write(plan)
        return plan

    def _space(self, batches: Sequence[int], streams: Sequence[int], rate: float, seconds: float) -> Space:
        mix = round(min(max(500, 0.15 * rate), seconds / 20 * rate))
        space = space_of(batches, streams, self._choices)
        return replace(space, mix=mix + 1, seconds=seconds)

    def _padded_rates(
        self, serving: Serving, loaded: RunSettings, model: CostModel, batches: Sequence[int], streams: Sequence[int]
    ) -> PaddedToLongest:
        """Its capacity is absent unless the search had the time to come within a tenth of it."""
        plan = model.best(batches, loaded.buckets)
        worthwhile = [batch for batch in batches if batch <= plan.batch]
        space = self._space(worthwhile, streams, model.rate(plan), _PADDED_SEARCH_S)
        search = start_search(self._goal, serving, loaded, space)
        ceiling = max(search.ceilings.values())
        capacity = None
        if self._goal.fewest_requests / ceiling < _PADDED_SEARCH_S / 6:
            for setting, rate in steadied(search, search.highest_rates())[:1]:
                failing = [tried.rate for tried in search.tries[setting] if not tried.passed]
                if min([ceiling, *failing]) <= ROUGHLY * rate:
                    capacity = rate
                self.rivals = [Finalist(setting, rate, search, loaded)]
        return PaddedToLongest(length=loaded.buckets[0], ceiling_per_s=round_down(ceiling), capacity_per_s=capacity)

    def explained(self, run: Run, loaded: RunSettings) -> Run:
        """The confirmed run, with the rate to beat and the command that builds its engine."""
        if not self._applies or not run.load:
            return run
        model = self._goal.model
        command = None
        if not loaded.provider and not model_source(model).is_engine:
            values = changed(as_typed(loaded))
            if not any(loaded.build.shape_lists) and (mix := self._mix(loaded)):
                for bound, shapes in zip(("min", "opt", "max"), mix.profiles, strict=True):
                    values[f"build.{bound}_shapes"] = shapes
                if not loaded.build.changes_arithmetic:  # so there is nothing to check on them
                    values.pop("inputs", None)
            command = shlex.join(["trtbench", "build", str(model), *flag_words(values, _OF_BUILD)])
        load = replace(run.load, padded_to_longest=self._padded, build_command=command)
        return replace(run, load=load)


def _grid(serving: Serving, lengths: Sequence[int], batches: Sequence[int]) -> Times:
    """The times of a few lengths, each at every other size of batch."""
    step = (len(lengths) - 1) / (_GRID_LENGTHS - 1)
    times: dict[int, dict[int, float]] = {}
    for length in sorted({lengths[round(index * step)] for index in range(_GRID_LENGTHS)}):
        times[length] = {}
        for size in sorted({*batches[::2], batches[-1]}):
            times[length][size] = serving.time_shape(size, length)
            if times[length][size] > _SLOW_BATCH_S:
                break
    return times
