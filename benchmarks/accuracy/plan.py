"""Which outputs the accuracy benchmark makes. Everything follows from SEED."""

import random
from dataclasses import dataclass, replace

SEED = 4
TOKENS = 112
SMALL, LARGE = 256, 2048  # the capacities of the control and of the run that is judged
MODELS = {
    "smollm2": ("HuggingFaceTB/SmolLM2-135M-Instruct", "12fd25f77366fa6b3b4b768ec3050bf629380bac"),
    "gpt2": ("openai-community/gpt2", "607a30d783dfa663caf39e06633721c8d4cfcd7e"),
}
# How each kind of arithmetic is declared in a config.
PRECISIONS = {"fp16": "fp16", "bf16": "fp16", "int8": "int8", "q8_0": "int8", "int4": "int4"}
FAULTS = ("lost-layer", "wrap-around", "stuck-position", "late-onset", "stray-token", "cut-short")
PROMPTS = (
    "The capital of France is",
    "Once upon a time, in a village at the foot of a mountain,",
    "def merge_sorted(left, right):\n",
    "To bake bread at home, you first need to",
    "The main causes of the First World War were",
    "Dear customer, we are sorry to tell you that",
    "Photosynthesis is the process by which",
    "Question: What is 17 plus 26?\nAnswer:",
    "The city council voted on Tuesday to",
    "Three tips for a good night's sleep:\n1.",
    "A hash table is a data structure that",
    "She opened the door and saw",
    "The best time to visit Japan is",
    "In the second half of the match, the home team",
)


@dataclass(frozen=True)
class Run:
    prompt: int
    arithmetic: str  # a key of PRECISIONS, or fp32 for the oracle's own free run
    capacity: int = LARGE
    temperature: float = 0.0
    fault: str | None = None
    onset: int = 0  # the first token that the fault can touch
    draw: float = 0.0  # in [0, 1): which layer is lost, or which token strays in


def tuning_prompts() -> set[int]:
    """The halves share no prompt."""
    return set(random.Random(SEED).sample(range(len(PROMPTS)), len(PROMPTS) // 2))


def runs(model: str) -> list[Run]:
    rng = random.Random(f"{SEED} {model}")

    def faulty(run: Run, fault: str) -> Run:
        onsets = {"lost-layer": (0, 1), "late-onset": (TOKENS - 24, TOKENS - 8)}.get(fault, (16, TOKENS - 24))
        return replace(run, fault=fault, onset=rng.randrange(*onsets), draw=rng.random())

    planned = []
    for prompt in range(len(PROMPTS)):
        planned.append(Run(prompt, "fp32"))
        planned += [Run(prompt, kind, capacity) for kind in PRECISIONS for capacity in (SMALL, LARGE)]
        planned += [faulty(Run(prompt, "int8"), fault) for fault in FAULTS]
        planned += [faulty(Run(prompt, "int4"), fault) for fault in FAULTS[prompt % 2 :: 2]]
        sampled = Run(prompt, ("int8", "int4")[prompt % 2], temperature=0.7)
        planned += [sampled, faulty(sampled, FAULTS[prompt % 5])]
    return planned
