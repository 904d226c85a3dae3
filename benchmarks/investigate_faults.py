"""Simulated faults for the search. No model runs: a rule decides which runs fail."""

import math
import random
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from kvcliff.analysis.investigate.causes import names_of
from kvcliff.analysis.investigate.evidence import Observation, Shape, Trial
from kvcliff.analysis.investigate.findings import Conclusion
from kvcliff.analysis.investigate.question import Question, Rebuild
from kvcliff.analysis.investigate.search import advance
from kvcliff.core.protocol import GpuUse
from kvcliff.core.records import Abilities, Settings

MIB = 1 << 20
RANGE = 1024
OUT_OF_MEMORY = "Insufficient Memory (00000008:kIOGPUCommandBufferCallbackErrorOutOfMemory)"

Rule = Callable[[Trial], bool]
Obstacle = Callable[[Trial], str | None]  # the outcome, where the target gives no verdict


@dataclass
class Fault:
    question: Question
    causes: set[str]
    fails: Rule
    monotone: bool = True
    chance: float = 1.0  # that a run which can fail does
    obstacle: Obstacle = lambda trial: None
    evidence: dict[Trial, list[Observation]] = field(default_factory=dict)
    gpu: Callable[[Trial], GpuUse | None] = lambda trial: None

    @property
    def runs(self) -> int:
        return sum(map(len, self.evidence.values()))

    def investigate(self, rng: random.Random) -> Conclusion:
        while (diagnosis := advance(self.question, self.evidence)).next:
            trial = diagnosis.next.trial
            outcome = "bad" if self.fails(trial) and rng.random() < self.chance else "good"
            outcome = self.obstacle(trial) or outcome
            attempt = (
                Observation("bad", died=True)
                if outcome == "crash"
                else Observation(outcome, gpu=self.gpu(trial))
            )
            self.evidence.setdefault(trial, []).append(attempt)
        return diagnosis

    def wrong_claims(self, diagnosis: Conclusion) -> list[str]:
        at = diagnosis.question.at
        wrong = [f"{cause} supported" for cause in diagnosis.named("supported") if cause not in self.causes]
        wrong += [f"{cause} excluded" for cause in diagnosis.named("excluded") if cause in self.causes]
        if diagnosis.last_good is not None and self.fails(at(diagnosis.last_good)):
            wrong.append("last_good")
        if diagnosis.first_bad is not None and not self.fails(at(diagnosis.first_bad)):
            wrong.append("first_bad")
        if diagnosis.monotone not in (None, self.monotone):
            wrong.append("monotone")
        return wrong

    def is_named_by(self, diagnosis: Conclusion) -> bool:
        return set(diagnosis.named("supported")) == ({"nondeterminism"} if self.chance < 1 else self.causes)


@dataclass
class Scene:
    """A model, a range and an edge in it."""

    question: Question
    edge: int
    weights: int
    rng: random.Random

    @classmethod
    def random(cls, rng: random.Random) -> "Scene":
        good = rng.choice([1024, 1024, 512, 2048, 3072, rng.randrange(200, 3000)])
        shape = Shape(
            rng.randrange(2, 65), rng.choice([1, 2, 3, 4, 5, 8, 16]), rng.choice([16, 64, 80, 128]),
            rng.choice([2, 4]),
        )  # fmt: skip
        question = Question(
            axis="capacity",
            good=good,
            bad=good + RANGE,
            base=Settings(capacity=good + RANGE, tokens=16),
            prompt_tokens=rng.randrange(4, 49),
            context=rng.choice([8192, 32768] if good > 1024 else [4096, 8192]),
            shape=shape,
            has_compile_cache=rng.random() < 0.8,
            may_change_axis=True,
        )
        edge = rng.choice([good + 1, good + RANGE]) if rng.random() < 0.2 else good + rng.randint(1, RANGE)
        return cls(question, edge, rng.randrange(200, 5000) * MIB, rng)

    def shape(self, trial: Trial) -> Shape:
        return trial.probe or self.question.shape

    def past(self, trial: Trial) -> bool:
        return trial.settings.capacity >= self.edge

    def memory(self, trial: Trial, positions: float | None = None) -> float:
        """A growing cache holds the old half as well while it copies."""
        shape, settings = self.shape(trial), trial.settings
        if positions is None:
            positions = settings.capacity * (1.5 if settings.strategy == "growing" else 1)
        weights = 20 * MIB if trial.probe else self.weights
        return weights + settings.ballast_mib * MIB + positions * 2 * shape.elements * shape.element_bytes

    def fault(self, cause: str, fails: Rule, **more: object) -> Fault:
        return Fault(self.question, set(cause.split()), fails, **more)


def sequence_dimension(scene: Scene) -> Fault:
    return scene.fault("sequence-dimension", scene.past)


def blind_probes(scene: Scene) -> Fault:
    """It needs something that only the model's own export has, so the cause must stay open."""
    return scene.fault("sequence-dimension", lambda t: scene.past(t) and not t.probe)


def state_size(scene: Scene) -> Fault:
    limit = scene.edge * scene.question.shape.elements
    return scene.fault("state-size", lambda t: t.settings.capacity * scene.shape(t).elements >= limit)


def layer_size(scene: Scene) -> Fault:
    limit = scene.edge * scene.question.shape.width
    return scene.fault("state-size", lambda t: t.settings.capacity * scene.shape(t).width >= limit)


def memory_pressure(scene: Scene) -> Fault:
    limit = scene.memory(scene.question.at(scene.edge))
    return scene.fault("memory-pressure", lambda t: scene.memory(t) >= limit)


def memory_with_mapped_weights(scene: Scene) -> Fault:
    """Weights do not count, so a twin fails just where the model does."""
    scene.weights = 20 * MIB
    return memory_pressure(scene)


def memory_in_blocks(scene: Scene) -> Fault:
    """Ballast counts only in whole blocks, so a small one does not move the edge.

    That cannot be told from `near_a_memory_limit`, so the cause must stay open.
    """
    block = scene.rng.choice([32, 64, 128, 256])
    exact = memory_pressure(scene).fails
    return scene.fault(
        "memory-pressure", lambda t: exact(t.but(ballast_mib=t.settings.ballast_mib // block * block))
    )


def memory_while_growing(scene: Scene) -> Fault:
    """Only the copy needs too much, so it looks like `growth-copy`."""
    question = scene.question
    scene.edge = max(scene.edge, math.ceil(question.bad / 1.5) + 1)
    limit = scene.memory(question.at(scene.edge).but(strategy="growing"))
    return scene.fault("memory-pressure", lambda t: scene.memory(t) >= limit)


def _on_the_fill_axis(scene: Scene) -> None:
    scene.question = replace(scene.question.but(capacity=4096 + 16), axis="fill")
    scene.question = replace(scene.question, context=8192)


def memory_as_it_fills(scene: Scene) -> Fault:
    """Pages are taken when first written, so it looks like `filled-length`."""
    _on_the_fill_axis(scene)
    limit = scene.memory(scene.question.at(scene.edge), scene.edge)
    return scene.fault("memory-pressure", lambda t: scene.memory(t, t.settings.fill) >= limit)


def filled_length(scene: Scene) -> Fault:
    if scene.rng.random() < 0.5 or scene.edge > scene.question.bad - 16:
        _on_the_fill_axis(scene)
    return scene.fault("filled-length", lambda t: t.settings.fill >= scene.edge)


def growth_copy(scene: Scene) -> Fault:
    return scene.fault("growth-copy", lambda t: scene.past(t) and t.settings.strategy == "growing")


def growth_of_live_data(scene: Scene) -> Fault:
    grows = growth_copy(scene).fails
    return scene.fault("growth-copy", lambda t: grows(t) and t.settings.turns > 1)


def compile_cache(scene: Scene) -> Fault:
    scene.question = replace(scene.question, has_compile_cache=True)
    return scene.fault("compile-cache", lambda t: scene.past(t) and t.settings.compile_cache == "warm")


def sampler(scene: Scene) -> Fault:
    return scene.fault("sampler", lambda t: scene.past(t) and t.settings.temperature > 0)


def growing_and_sampled(scene: Scene) -> Fault:
    grows, samples = growth_copy(scene).fails, sampler(scene).fails
    return scene.fault("growth-copy sampler", lambda t: grows(t) and samples(t))


MONOTONE = [
    sequence_dimension, state_size, layer_size, memory_pressure, memory_with_mapped_weights,
    memory_while_growing, memory_as_it_fills, filled_length, growth_copy, growth_of_live_data,
    compile_cache, sampler, growing_and_sampled,
]  # fmt: skip
INSEPARABLE = [blind_probes, memory_in_blocks]


def _reads_the_gpu(scene: Scene, fault: Fault, limit: float, *, reports_errors: bool = False) -> Fault:
    """On a target that takes no ballast, so that only the readings can tell."""

    def gpu(trial: Trial) -> GpuUse:
        error = OUT_OF_MEMORY if reports_errors and scene.memory(trial) > limit else None
        return GpuUse(
            allocated_bytes=int(scene.memory(trial)), recommended_bytes=int(limit), first_error=error
        )

    settings = tuple(name for name in Settings.model_fields if name != "ballast_mib")
    return replace(fault, gpu=gpu, question=replace(fault.question, abilities=Abilities(settings=settings)))


def gpu_memory_limit(scene: Scene) -> Fault:
    limit = scene.memory(scene.question.at(scene.edge)) - 1
    return _reads_the_gpu(scene, memory_pressure(scene), limit, reports_errors=scene.rng.random() < 0.5)


def gpu_limit_by_chance(scene: Scene) -> Fault:
    """The allocation crosses the limit somewhere in the range, or at the very edge, and does no harm."""
    question = scene.question
    crossing = scene.rng.choice([scene.edge, scene.rng.randint(question.good + 1, question.bad)])
    return _reads_the_gpu(scene, sequence_dimension(scene), scene.memory(question.at(crossing)) - 1)


def _rebuildable(scene: Scene) -> None:
    """A ready-made bundle can only be compiled ahead of time; its probes can be exported in any form."""
    exported = scene.rng.random() < 0.5
    rebuilds = (Rebuild(name, of_model=exported or name == "device-compile") for name in names_of("bundle"))
    scene.question = replace(scene.question, rebuilds=tuple(rebuilds))


def in_every_build(scene: Scene) -> Fault:
    _rebuildable(scene)
    return scene.rng.choice(MONOTONE)(scene)


def cured_by_a_rebuild(scene: Scene) -> Fault:
    _rebuildable(scene)
    fault = scene.rng.choice([sequence_dimension, state_size])(scene)
    fails, cause = fault.fails, scene.rng.choice(names_of("bundle"))
    return replace(fault, causes=fault.causes | {cause}, fails=lambda t: fails(t) and t.rebuilt != cause)


def a_rebuild_saves_memory(scene: Scene) -> Fault:
    _rebuildable(scene)
    fault = memory_pressure(scene)
    fails = fault.fails
    return replace(fault, fails=lambda t: fails(t) and t.rebuilt != "device-compile")


REBUILT = [in_every_build, cured_by_a_rebuild, a_rebuild_saves_memory]


def band(scene: Scene) -> Fault:
    bad = scene.question.bad
    end = scene.rng.randrange(bad, bad * 5 // 4)
    return scene.fault(
        "sequence-dimension", lambda t: scene.past(t) and t.settings.capacity <= end, monotone=False
    )


def hole(scene: Scene) -> Fault:
    """A band between the edge and the bad end passes: a third to a half of that stretch."""
    bad = scene.question.bad
    scene.edge = min(scene.edge, bad - 64)
    width = int((bad - scene.edge) * scene.rng.uniform(1 / 3, 1 / 2))
    start = scene.rng.randrange(scene.edge + 1, bad - width)
    return scene.fault(
        "sequence-dimension",
        lambda t: scene.past(t) and not start <= t.settings.capacity < start + width,
        monotone=False,
    )


def only_unaligned(scene: Scene) -> Fault:
    step = scene.rng.choice([2, 8, 16, 32, 64])
    if scene.question.bad % step == 0:
        scene.question = replace(scene.question, bad=scene.question.bad + 1)
    return scene.fault(
        "sequence-dimension", lambda t: scene.past(t) and t.settings.capacity % step > 0, monotone=False
    )


def only_aligned(scene: Scene) -> Fault:
    step = scene.rng.choice([2, 8, 16, 32, 64])
    scene.question = replace(scene.question, bad=-(-scene.question.bad // step) * step)
    return scene.fault(
        "sequence-dimension", lambda t: scene.past(t) and t.settings.capacity % step == 0, monotone=False
    )


def small_sizes_too(scene: Scene) -> Fault:
    small = scene.question.good // 2
    return scene.fault(
        "sequence-dimension", lambda t: scene.past(t) or t.settings.capacity < small, monotone=False
    )


NOT_MONOTONE = [band, hole, only_unaligned, only_aligned, small_sizes_too]


def flaky(scene: Scene, low: float, high: float) -> Fault:
    fault = scene.rng.choice([sequence_dimension, state_size, memory_pressure, growth_copy, sampler])(scene)
    return replace(fault, causes=fault.causes | {"nondeterminism"}, chance=scene.rng.uniform(low, high))


def obstructed(scene: Scene) -> Fault:
    """Any monotone fault, on a target that cannot or will not run some experiments."""
    fault = scene.rng.choice(MONOTONE + INSEPARABLE)(scene)
    rng, question = scene.rng, fault.question
    refused = rng.randrange(question.good + 1, question.bad - 100)
    step = rng.choice([32, 256])
    rules: list[tuple[str, Rule]] = [
        ("unbound", lambda t: t.probe is not None),
        ("unbound", lambda t: t.settings.ballast_mib > 0),
        ("crash", lambda t: t.settings.ballast_mib > 100),
        ("crash", lambda t: t.settings.ballast_mib > 0),
        ("crash", lambda t: t.probe is not None),
        ("crash", lambda t: t.settings.compile_cache == "evicted"),
        ("unbound", lambda t: t.settings.compile_cache == "evicted"),
        ("unbound", lambda t: t.settings.strategy == "growing" and t.settings.capacity.bit_count() > 1),
        ("unbound", lambda t: t.settings.capacity % step > 0),
        ("unbound", lambda t: t.settings.strategy == "fixed"),
        ("lost", lambda t: refused <= t.settings.capacity < refused + 100),
        ("unclear", lambda t: abs(t.settings.capacity - scene.edge) < 20),
        ("lost", lambda t: rng.random() < 0.1),
    ]
    outcome, applies = rng.choice(rules)
    fault.obstacle = lambda trial: outcome if applies(trial) else None
    if rng.random() < 0.15:
        fault.question = replace(question, shape=None)
    return fault


def near_a_memory_limit(scene: Scene) -> Fault:
    """A large ballast brings on a second fault, which has nothing to do with the edge."""
    fault = scene.rng.choice([sequence_dimension, blind_probes, state_size, compile_cache])(scene)
    first, headroom = fault.fails, scene.rng.randrange(32, 256)
    fault.fails = lambda t: first(t) or t.settings.ballast_mib > headroom
    return fault
