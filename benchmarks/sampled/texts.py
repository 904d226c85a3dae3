"""Verdicts on text: healthy outputs that were decoded and encoded again, and word salad."""

import random
from collections import Counter

import healthy
from samples import PROMPTS, SEED, Sample

from kvcliff.judge.policy import Policy
from kvcliff.judge.text import Spelling, examine_text
from kvcliff.models.prompts.spelling import ids_of, rivals_of

_WORDS = 40  # of salad


def _verdict(model, prompt, text, temperature, precision):
    ids = ids_of(model.tokenizer, text)
    spelt, score = Spelling(text, ids, rivals_of(model.tokenizer, text, ids)), model.score(prompt, ids)
    return examine_text(spelt, score, temperature, model.facts(precision), Policy()).verdict


def _tally(verdicts):
    return ", ".join(f"{count} {verdict}" for verdict, count in Counter(verdicts).most_common())


def rows(model):
    made = healthy.samples(model) | model.decoded([Sample(prompt, "int8") for prompt in PROMPTS])
    texts = {each: model.tokenizer.decode(ids, skip_special_tokens=False) for each, ids in made.items()}
    for temperature, precision in sorted({(each.temperature, each.arithmetic) for each in made}):
        own = [each for each in made if each.temperature == temperature]
        respelt = sum(ids_of(model.tokenizer, texts[each]) != made[each] for each in own)
        verdicts = [_verdict(model, each.prompt, texts[each], temperature, precision) for each in own]
        yield [model.name, f"healthy ({respelt} spelt otherwise)", temperature, precision, _tally(verdicts)]

    rng = random.Random(SEED)
    pieces = [model.tokenizer.decode([each]) for each in range(20_000)]
    words = [each.strip() for each in pieces if len(each) > 2 and each[0] == " " and each[1:].isalpha()]
    prose = {each.prompt: text.split() for each, text in texts.items() if each.temperature == 0.7}
    kinds = {
        "any words": lambda _: rng.choices(words, k=_WORDS),
        "common words": lambda _: rng.choices([each for each in words[:1000] if len(each) > 3], k=_WORDS),
        "a shuffled answer": lambda prompt: rng.sample(prose[prompt], min(_WORDS, len(prose[prompt]))),
    }
    for kind, draw in kinds.items():
        salads = {prompt: " " + " ".join(draw(prompt)) for prompt in PROMPTS}
        for temperature in (0.0, 0.7, 1.0):
            verdicts = [
                _verdict(model, prompt, text, temperature, precision)
                for prompt, text in salads.items()
                for precision in ("fp32", "fp16", "int8", "int4")
            ]
            yield [model.name, kind, temperature, "all four", _tally(verdicts)]
