import pytest
from hypothesis import given
from hypothesis import strategies as st
from tokenizers import Tokenizer, models, pre_tokenizers

from kvcliff._util.hashing import key_of
from kvcliff.models.prompts.builtin import LONG_PROMPT
from kvcliff.models.prompts.fill import fill_prompt


def by_bytes(text):
    return list(text.encode())


def by_words(unknown):
    tokenizer = Tokenizer(models.WordLevel({f"w{each}": each for each in range(96)}, unk_token=unknown))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    return lambda text: tokenizer.encode(text).ids


@given(
    st.lists(st.integers(0, 1), min_size=1, max_size=9),
    st.integers(0, 700),
    st.sampled_from([None, by_bytes, by_words("w0"), by_words("absent"), lambda _: []]),
    st.sampled_from([None, 2, 96, 257, 166_144]),
)
def test_exactly_that_many_valid_ids_that_start_with_the_prompt(ids, length, encode, vocab_size):
    filled = fill_prompt(ids, length, encode, vocab_size)
    assert (len(filled), filled[: len(ids)]) == (max(length, len(ids)), ids)
    assert 0 <= min(filled) <= max(filled) < (vocab_size or 256)


@pytest.mark.parametrize(("encode", "vocab_size"), [(by_bytes, 257), (by_words("w0"), 96), (None, 166_144)])
def test_the_ending_occurs_before_only_at_the_start(encode, vocab_size):
    filled = fill_prompt([1, 2], 2000, encode, vocab_size)
    places = [at for at in range(len(filled) - 6) if filled[at : at + 6] == filled[-6:]]
    assert len(places) == 1 and places[0] < 50


def test_the_ids_never_change_because_run_keys_are_made_from_them():
    made = [fill_prompt([1, 2], 600, *form) for form in ((by_bytes, 257), (None, 96), (None, 166_144))]
    assert key_of([made, LONG_PROMPT]) == "9830a3d277c3ed30e7b5"
