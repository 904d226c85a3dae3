"""What the prompts promise, checked on the real model."""

import pytest
from tokenizers import Tokenizer

from kvcliff.models.oracle.loading import load_fp32
from kvcliff.models.oracle.scoring import Scorer
from kvcliff.models.prompts.builtin import LONG_PROMPT, numbered_lines
from kvcliff.models.prompts.fill import fill_prompt
from support import smollm2


@pytest.mark.slow
def test_the_long_prompt_keeps_wide_margins_and_a_filled_one_depends_on_its_start():
    folder = smollm2.checkpoint()
    tokenizer, oracle = Tokenizer.from_file(str(folder / "tokenizer.json")), Scorer(load_fp32(folder, False))

    def encode(text):
        return tokenizer.encode(text).ids

    prompt = encode(LONG_PROMPT)
    answer = encode(numbered_lines(30))[len(prompt) :][:1100]
    score = oracle.score(prompt, answer)
    assert len(prompt) <= 200 and len(answer) == 1100
    assert score["best_ids"] == answer  # so this is the greedy output
    assert min(score["margins"]) > 0.5

    filled = fill_prompt(encode("The capital of France is"), 400, encode, tokenizer.get_vocab_size())
    assert tokenizer.decode(oracle.reference(filled, 3)["token_ids"]) == " marble tiger window"
    (tiger,), (horse,) = encode(" tiger"), encode(" horse")
    assert filled.index(tiger) < 20
    changed = [horse if token == tiger else token for token in filled]
    assert tokenizer.decode(oracle.reference(changed, 3)["token_ids"]) == " marble horse window"
