"""A search from end to end: judge the model, name the cause, mend it, and confirm the repair."""

import contextlib
import math
import shutil
from collections.abc import Sequence
from pathlib import Path

import onnx_ir as ir

from trtbench.accuracy import rounding
from trtbench.errors import InputError, WrongOutputs
from trtbench.files import disk
from trtbench.spec.diagnosis import Cause, Diagnosis, Suspect
from trtbench.spec.investigation import DebugTask, Step, TimingPair
from trtbench.spec.warnings import Warn
from trtbench.units import listed, plural
from trtbench.worker.rewrites import model_file
from trtbench.worker.rewrites.checking import summary
from trtbench.worker.rewrites.checking.candidates import Candidate
from trtbench.worker.rewrites.checking.samples import Sample
from trtbench.worker.rewrites.fp16.conversion import LARGEST
from trtbench.worker.rewrites.model_file import written_name

from . import failures
from .broken_original import refuse_broken_original
from .compiler import CompilerSearch
from .curve import Curve
from .inputs import inputs_of, samples_for
from .judge import Judge, Wrong
from .lab import AskParent, Engine, Lab, OutOfBuilds
from .precision import PrecisionSearch
from .reduction import words_of
from .subject import Subject, Variant

_MOST_ROUNDS = 6  # of mending, since one fault can hide another
_LIKE_SIMULATION = 3  # times its error, within which the simulation explains an engine's
_CAUSES = {"compiler": "a fault of TensorRT's compiler", "unstable": "an unstable kernel"}
_AS_IT_IS = Variant()


def investigate(task: DebugTask, folder: Path, warn: Warn, ask_parent: AskParent) -> Step:
    """The last step. All others go to `ask_parent`."""
    model = Path(task.model)
    ask_parent(Step(doing=f"Running {model.name} on the CPU", is_stage=True))
    subject = Subject(model, task.settings.build, warn)
    inputs = inputs_of(model, task.settings, warn)
    samples = samples_for(inputs, task.settings, subject.flow)
    lab = Lab(task, subject, inputs, samples, folder, ask_parent)
    timing = _Investigation(lab).run()
    assert lab.diagnosis
    if task.reproducer and task.reproducer not in lab.diagnosis.files:
        lab.add("notes", "No reproducer was written, since no fault of TensorRT's was found.")
    if (task.engine or task.save_onnx) and not lab.diagnosis.passes:
        lab.add("notes", f"{task.engine or task.save_onnx} was not written, since it is not mended.")
    return Step(diagnosis=lab.diagnosis, is_last=True, timing=timing)


class _Investigation:
    def __init__(self, lab: Lab) -> None:
        self._lab = lab
        self._judge = Judge(lab)
        self._reference = reference = self._judge.reference
        lab.longest_loop = reference.interpreter.longest_loop
        self._samples = reference.usable
        if not lab.simulates:
            self._samples = [sample for sample in reference.usable if sample.profile is not None]
        self._seen: list[Sample] = []
        self._miscompiled: tuple[Variant, Wrong, list[str]] | None = None  # and the nodes' names
        self._first: Diagnosis | None = None  # of a fault whose repair showed one of TensorRT's
        self._has_race = False

    def run(self) -> TimingPair | None:
        lab, samples = self._lab, self._samples
        if not lab.simulates:
            engine = lab.engine(_AS_IT_IS, samples, lab.subject.path.name, is_long=True)
            if engine.failure:
                failures.raise_unless_the_models(lab, engine.failure)
                others = [sample for sample in lab.samples.all if sample not in samples]
                failures.explain_failure(lab, engine.failure, [*samples, *others])
                return None
        self._check_judgeable()
        candidate = self._candidate(_AS_IT_IS)
        wrong = self._judge.wrong_in(candidate, samples)
        if not wrong:
            self._conclude_healthy(candidate)
            return None
        del candidate  # only one variant is held at a time
        others = [sample for sample in samples if sample is not wrong.sample]
        self._seen = [wrong.sample, *others[1::2]]
        repair = None
        try:
            repair = self._repair(wrong)
        except OutOfBuilds:
            lab.add("notes", f"The search stopped at its limit of {lab.most_builds} builds.")
        if repair:
            self._conclude_repaired(repair)
        else:
            lab.conclude(repair="No repair was found.")
        if (first := self._first) and lab.diagnosis:  # which is what the user has seen
            lab.add("notes", f"Mending that showed a second fault. {lab.diagnosis.summary}")
            lab.conclude(cause=first.cause, summary=first.summary, suspects=first.suspects)
        lab.add("notes", *self._gaps())
        self._draw(wrong.sample, repair)
        if self._miscompiled and lab.task.reproducer:
            failures.write_reproducer(lab, *self._miscompiled)
        if not repair or lab.simulates:
            return None
        faulty, repaired = (lab.engine(variant, ()).path for variant in (_AS_IT_IS, repair))
        inputs = lab.input_file(wrong.sample)
        return TimingPair(faulty=str(faulty), repaired=str(repaired), inputs=str(inputs))

    def _check_judgeable(self) -> None:
        opening = "There" if self._lab.simulates else "It builds, but there"
        if ir.DataType.BFLOAT16 in self._lab.subject.types:
            raise InputError(f"{opening} is no way yet to judge the outputs of a model in BF16.")
        refuse_broken_original(self._reference)
        if not self._reference.usable:
            why = summary.why_unusable(self._reference)
            remedy = "Give a model that the CPU can run with --against."
            if not any(sample.is_given for sample in self._reference.unusable):
                remedy += " If random values are the cause, give real ones with --input."
            if self._lab.simulates:
                remedy += " Without --provider, `debug` says whether TensorRT builds it."
            raise InputError(f"{opening} is no reference to judge it by. {why}.", remedy)
        if not self._samples:
            raise InputError("The engine's profiles hold the shapes of none of the samples.")
        self._judge.check_metrics()

    def _candidate(self, variant: Variant) -> Candidate:
        if self._lab.simulates:
            return self._lab.simulation(variant)
        return self._lab.engine(variant, self._samples, "trying a repair", is_long=True)

    def _repair(self, wrong: Wrong | None) -> Variant | None:
        """A variant that is right on every sample. One that it fails on counts as seen."""
        variant = _AS_IT_IS
        for _ in range(_MOST_ROUNDS):
            assert wrong
            mended = self._mended(variant, wrong)
            if mended is None or mended == variant:
                return None
            variant = mended
            candidate = self._candidate(variant)
            if isinstance(candidate, Engine) and candidate.failure:
                said = words_of(candidate.failure)[0].partition("\n")[0]
                self._lab.add("notes", f"TensorRT fails on the repaired model: {said}")
                return None
            wrong = self._judge.wrong_in(candidate, self._seen)
            if not wrong and self._unseen:
                wrong = self._judge.wrong_in(candidate, self._unseen)
            if not wrong:
                return variant
            if self._has_race and wrong.is_unstable:  # the change only made it rarer
                return None
            del candidate
            if wrong.sample not in self._seen:
                self._seen.append(wrong.sample)
        return None

    @property
    def _unseen(self) -> list[Sample]:
        seen = set(self._seen)
        return [sample for sample in self._samples if sample not in seen]

    def _mended(self, variant: Variant, wrong: Wrong) -> Variant | None:
        lab, judge = self._lab, self._judge
        evidence = judge.evidence_for(wrong, self._seen)
        if not lab.simulates and not self._is_in_the_model(variant, wrong, evidence):
            return self._mended_engine(variant, wrong, evidence)
        if lab.task.against and self._differs_in_fp32(wrong, evidence):
            return None
        search = PrecisionSearch(lab, judge, variant, wrong, evidence)
        is_first = variant == _AS_IT_IS
        if is_first:
            guess = search.first_guess()
            self._name_cause(wrong, guess.cause, guess.suspects, is_guess=True)
        outcome = search.run()
        if outcome is None:
            lab.add("notes", self._why_fp32_fails())
            return None
        explanation, mended = outcome
        if is_first:
            self._name_cause(wrong, explanation.cause, explanation.suspects)
        return mended

    def _is_in_the_model(self, variant: Variant, wrong: Wrong, evidence: Sequence[Sample]) -> bool:
        """Whether its types explain the engine's error, with no fault of TensorRT's."""
        judge = self._judge
        if wrong.is_unstable:
            return False
        self._lab.say("Simulating it on the CPU")
        simulation = self._lab.simulation(variant)
        if judge.wrong_in(simulation, evidence):
            return True
        if wrong.error <= _LIKE_SIMULATION * judge.error_of(simulation, wrong.sample) < math.inf:
            return True
        engine = self._candidate(variant)
        return judge.is_the_users and judge.is_within_rounding(engine, wrong.sample)

    def _why_fp32_fails(self) -> str:
        if self._lab.subject.has_half_outputs:
            return "It fails even when all but its FP16 outputs is FP32. Export those in FP32."
        return (
            "No FP16 is left to blame. An engine rounds FP32 products to TF32 and adds in another "
            "order, so allow more, or try --no-tf32."
        )

    def _mended_engine(self, variant: Variant, wrong: Wrong, evidence: Sequence[Sample]) -> Variant | None:
        lab = self._lab
        cause: Cause = "unstable" if wrong.is_unstable else "compiler"
        self._first = self._first or lab.diagnosis
        self._has_race |= wrong.is_unstable
        search = CompilerSearch(lab, self._judge, variant, wrong, evidence)
        self._name_cause(wrong, cause, search.suspects, is_guess=True)
        with contextlib.suppress(OutOfBuilds):
            for _ in search.narrow():
                self._name_cause(wrong, cause, search.suspects, is_guess=True)
        self._miscompiled = self._miscompiled or (variant, wrong, [str(node.name) for node in search.nodes])
        lab.conclude(errors=search.curve.points("engine", search.errors))
        repair = search.repair(self._seen, self._samples)
        is_confirmed = repair is not None and repair != variant.keeping(lab.subject.half)
        self._name_cause(wrong, cause, search.suspects, is_guess=wrong.is_unstable or not is_confirmed)
        if not lab.task.reproducer:
            lab.add("notes", "--reproducer FILE writes a small model that shows it, to report.")
        return repair

    def _differs_in_fp32(self, wrong: Wrong, evidence: Sequence[Sample]) -> bool:
        """Whether the model differs from `--against` even in FP32, which it then says."""
        lab, subject = self._lab, self._lab.subject
        all_kept = _AS_IT_IS.keeping(subject.half)
        if not self._judge.wrong_in(lab.simulation(all_kept), evidence):
            return False
        curve = Curve(lab, self._reference.interpreter, wrong.sample)
        suspects: list[Suspect] = []
        for name, error in curve.errors_of(all_kept).items():
            if error > rounding.allowance(4) and not suspects:
                suspects.append(subject.suspect(curve.nodes[name], "the first that differs"))
        finding = f"Even in FP32 on the CPU, the model differs from {lab.task.against}"
        if subject.converts or not (subject.half or subject.is_quantised):
            place = f", first at '{suspects[0].name}'" if suspects else ""
            raise WrongOutputs(f"{wrong}. {finding}{place}.", "They are two different models.")
        self._name_cause(wrong, "rounding", suspects, is_guess=True)
        remedy = "Its weights or its quantisation have lost too much, unless it is another model."
        lab.add("notes", f"{finding}. {remedy}")
        return True

    def _name_cause(self, wrong: Wrong, cause: Cause, suspects: list[Suspect], is_guess: bool = False) -> None:
        text = f"{wrong}: {_CAUSES.get(cause, cause)}"
        if self._lab.simulates:
            text = f"Simulated, o{text[1:]}"
        if suspects:
            first = suspects[0]
            text += f"{', probably' if is_guess else ''} at {first.name}"
            if first.evidence:
                text += f" ({first.evidence})"
        self._lab.conclude(cause=cause, summary=f"{text}.", suspects=suspects)

    def _conclude_healthy(self, candidate: Candidate) -> None:
        lab, samples = self._lab, self._samples
        subject = "the simulation" if lab.simulates else "the engine"
        score = self._judge.score(candidate, samples)
        text = f"Nothing is wrong: {subject} passes on {_counted(samples)} ({score})."
        if lab.simulates and not lab.subject.half and not lab.task.against:
            text = "The model has no FP16 to simulate. --precision fp16 judges its conversion."
        lab.conclude(cause="none", summary=text, notes=self._gaps())
        for sample in () if self._judge.is_the_users or self._reference.with_nan else samples:
            if self._judge.misses_single_values(candidate, sample):
                note = "Single values miss the tolerance of `compare`, by no more than rounding can."
                lab.add("notes", f"{note} --atol or --rtol holds it to such a tolerance.")
                break
        self._deliver(_AS_IT_IS)
        self._draw(samples[0], None)

    def _conclude_repaired(self, repair: Variant) -> None:
        lab, subject = self._lab, self._lab.subject
        changes = []
        if repair.kept:
            total = plural(len(subject.flow.nodes), "node")
            changes.append(f"keeping {len(repair.kept):,} of {total} in FP32")
        if repair.factors:
            changes.append(f"scaling down {plural(len(repair.factors), 'product')}")
        if repair.marked:
            changes.append(f"breaking {plural(len(repair.marked), 'fusion')}")
            marked = listed(sorted(repair.marked), 3)
            lab.add("notes", f"The engine also has {marked} as outputs, which need buffers.")
        samples = self._unseen or self._samples
        score = self._judge.score(self._candidate(repair), samples)
        proof = f"{score} on {_counted(samples, 'unseen ' if self._unseen else '')}"
        if not self._unseen:
            proof += ", with none left that the search had not seen"
        text = f"{' and '.join(changes)} mends it: {proof}."
        lab.conclude(
            repaired=True,
            repair=text[0].upper() + text[1:],
            fp32_nodes=list(map(written_name, subject.in_order(repair.kept))),
            rescaled_nodes=list(map(written_name, subject.in_order(dict(repair.factors)))),
            extra_outputs=sorted(repair.marked),
            unseen_samples=len(self._unseen),
        )
        self._deliver(repair)

    def _gaps(self) -> list[str]:
        """A sentence for each thing that was not judged."""
        gaps = []
        given = {sample.name for sample in self._samples if sample.is_given}
        if self._lab.simulates:
            gaps.append("No engine was built, so no fault of TensorRT's could show.")
        if not given:
            gaps.append("Real inputs can differ from generated ones: give some with --input.")
        elif made_up := self._lab.samples.not_given:
            gaps.append(f"The values of {listed(made_up)} were generated.")
        for value, peak in self._reference.at_longest.items():
            if peak > LARGEST and value.producer() in self._lab.subject.half:
                gaps.append(f"'{value.name}' may overflow on longer inputs: give a longest one.")
                break
        if outside := len(self._reference.usable) - len(self._samples):
            gaps.append(f"The engine does not take the shapes of {plural(outside, 'sample')}.")
        return gaps + self._judge.gaps() + summary.gaps_of(self._reference, given)

    def _deliver(self, variant: Variant) -> None:
        lab, task = self._lab, self._lab.task
        if task.engine:
            with disk.atomic_write(Path(task.engine)) as target, lab.engine(variant, ()).path.open("rb") as plan:
                shutil.copyfileobj(plan, target)
            lab.add("files", task.engine)
        if task.save_onnx:
            model_file.save(lab.subject.model_of(variant), Path(task.save_onnx))
            lab.add("files", task.save_onnx)

    def _draw(self, sample: Sample, repair: Variant | None) -> None:
        lab = self._lab
        assert lab.diagnosis
        if lab.subject.half or lab.task.against:
            curve = Curve(lab, self._reference.interpreter, sample)
            points = curve.points("simulation", curve.errors_of(_AS_IT_IS), lab.diagnosis.nodes[:3])
            if repair and not self._miscompiled:
                points += curve.points("repair", curve.errors_of(repair))
            lab.add("errors", *points)


def _counted(samples: Sequence[Sample], kind: str = "") -> str:
    if not any(sample.is_given for sample in samples):
        kind += "generated "
    return plural(len(samples), f"{kind}sample")
