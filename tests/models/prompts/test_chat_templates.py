"""Templates in the styles of several families, on a tokenizer that knows single characters."""

import string

import pytest
from pydantic import ValidationError
from tokenizers import Tokenizer, decoders, models

from kvcliff.config.schema import Prompt
from kvcliff.core.errors import KvcliffError
from kvcliff.models.prompts.fill import fill_chat
from kvcliff.models.prompts.worker import chat_pieces

pytestmark = pytest.mark.slow  # for the import of transformers

ASKED = [{"role": "user", "content": "Name a "}]
TEMPLATES = {
    "<end>": "{{ bos_token }}{% for m in messages %}{{ m.role }}\n{{ m.content | trim }}<end>\n{% endfor %}"
    "{{ 'assistant\n' if add_generation_prompt else eos_token }}",
    "</s>": "{% for m in messages %}{% if m.role == 'user' %}<s>[INST] {{ m.content }} [/INST]"
    "{% else %} {{ m.content }} </s>{% endif %}{% endfor %}",
}


def tokenizer_with(template):
    import transformers

    core = Tokenizer(models.BPE({each: at for at, each in enumerate(string.printable)}, []))
    core.decoder = decoders.Fuse()
    core.add_special_tokens(["<end>"])
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=core, bos_token="<s>", eos_token="</s>", chat_template=template
    )


@pytest.mark.parametrize("end", TEMPLATES)
def test_the_pieces_add_up_to_what_transformers_gives_for_the_whole_chat(end):
    tokenizer = tokenizer_with(TEMPLATES[end])
    pieces = chat_pieces(tokenizer, ASKED, ["And b"])
    assert set(tokenizer.convert_ids_to_tokens(pieces["end_ids"])) == {end, "</s>"}
    whole = [*ASKED, {"role": "assistant", "content": "No"}, {"role": "user", "content": "And b"}]
    reply = tokenizer.encode(" No" if end == "</s>" else "No")
    expected = tokenizer.apply_chat_template(whole, add_generation_prompt=True)["input_ids"]
    assert pieces["ids"] + reply + pieces["then_ids"][0] == expected
    for length in (len(pieces["ids"]) + 1, 200, 900):
        filled = fill_chat(pieces["ids"], pieces["after_user"], length, tokenizer.encode, 200)
        before, after = ("user\nName a", "<end>\nassistant\n") if end == "<end>" else ("Name a ", " [/INST]")
        text = tokenizer.decode(filled)
        assert (len(filled), before in text, text.endswith(after)) == (length, True, True)


def test_what_is_no_chat_is_refused():
    with pytest.raises(KvcliffError, match="no chat template"):
        chat_pieces(tokenizer_with(None), ASKED, [])
    with pytest.raises(ValidationError, match="goes with `messages`"):
        Prompt(text="a", then=["b"])
    with pytest.raises(ValidationError, match="role: user"):
        Prompt(messages=[{"role": "system", "content": "a"}])
