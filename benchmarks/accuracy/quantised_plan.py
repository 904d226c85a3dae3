"""Which outputs of real llama.cpp `quantised.py` judges. It was fixed before any was judged."""

from dataclasses import dataclass

import plan

from kvcliff.config.suite import SUITE

TOKENS, CAPACITY = 48, 256
MODELS = {
    "135M": plan.MODELS["smollm2"],
    "360M": ("HuggingFaceTB/SmolLM2-360M-Instruct", "a10cc1512eabd3dde888204e902eca88bddb4951"),
}
PRECISIONS = {"q8_0": "int8", "Q4_K_M": "int4", "q4_0": "int4"}
BUNDLES = [(model, kind) for model in MODELS for kind in PRECISIONS]

DEFAULT = "default"
HEALTHY = {
    "no flash attention": "--flash-attn off",
    "batch of 8": "--batch-size 8 --ubatch-size 8",
    "q8_0 cache": "--flash-attn on --cache-type-k q8_0 --cache-type-v q8_0",
}
LOSSY = {"q4_0 cache": "--flash-attn on --cache-type-k q4_0 --cache-type-v q4_0"}
FAULTY = {  # both models have a rotary base of 100,000 and an epsilon of 1e-5
    "rotary base a tenth": "--rope-freq-base 10000",
    "rotary base halved": "--rope-freq-base 50000",
    "rotary base ten times": "--rope-freq-base 1000000",
    "positions halved": "--rope-scaling linear --rope-freq-scale 0.5",
    "positions a quarter larger": "--rope-scaling linear --rope-freq-scale 1.25",
    "norm epsilon 0.001": "--override-kv llama.attention.layer_norm_rms_epsilon=float:0.001",
}
FLAGS = {DEFAULT: ""} | HEALTHY | LOSSY | FAULTY


@dataclass(frozen=True)
class Prompt:
    text: str
    chat: bool = False


def _chats(*questions):
    return [Prompt(question, chat=True) for question in questions]


TUNING = [
    *map(Prompt, plan.PROMPTS),
    *_chats(
        "Why do leaves turn brown in autumn?",
        "Write a short poem about a bicycle.",
        "How do I rename a file from the command line?",
        "Suggest a name for a bakery, and explain it.",
    ),
]
OF_THE_SUITE = [*map(Prompt, SUITE.values())]
REPORTED = [
    *OF_THE_SUITE,
    *_chats(
        "How do I get a red wine stain out of a tablecloth?",
        "Explain to a child what a bank does.",
        "Write a Python function that counts the vowels in a string.",
        "What should I see on a first visit to Lisbon?",
        "Tell me a story about a fox who cannot sleep.",
        "Compare tea and coffee in a few sentences.",
        "Write an email that asks my landlord to repair the heating.",
        "Why is the sea salty?",
    ),
]


def settings(bundle):
    """The prompts for each setting of one bundle. Each fault meets two bundles. 360M runs fewer."""
    model, kind = bundle
    at, healthy, faulty = list(PRECISIONS).index(kind), list(HEALTHY), list(FAULTY)
    if model == "360M":
        return {
            DEFAULT: TUNING[at::3] + REPORTED,
            faulty[(2 * at + 4) % 6]: REPORTED,
            **dict.fromkeys(LOSSY if kind == "Q4_K_M" else (), OF_THE_SUITE),
        }
    return {
        **dict.fromkeys([DEFAULT, healthy[at]], TUNING + REPORTED),
        healthy[(at + 1) % 3]: REPORTED,
        **{faulty[(2 * at + step) % 6]: REPORTED for step in (0, 1, 3)},
        **dict.fromkeys(LOSSY, OF_THE_SUITE),
    }
