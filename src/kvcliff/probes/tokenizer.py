"""A byte-level tokenizer, so that a probe takes any text."""

from pathlib import Path

from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors

from kvcliff.files import write_json
from kvcliff.probes.vocabulary import BYTES_BY_ID, END, START, START_ID


def _byte_symbols() -> dict[int, str]:
    """Byte-level BPE spells a visible byte as itself, and the others in order from U+0100."""
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    visible = {ord(symbol): symbol for symbol in alphabet if ord(symbol) < 256}
    others = (byte for byte in range(256) if byte not in visible)
    return visible | dict(zip(others, alphabet[len(visible) :], strict=True))


def write_tokenizer(folder: Path, context: int) -> None:
    symbols = _byte_symbols()
    tokenizer = Tokenizer(models.BPE({symbols[byte]: index for index, byte in enumerate(BYTES_BY_ID)}, []))
    tokenizer.add_special_tokens([START, END])
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.post_processor = processors.TemplateProcessing(
        single=f"{START} $A", pair=f"{START} $A $B", special_tokens=[(START, START_ID)]
    )
    tokenizer.save(str(folder / "tokenizer.json"))
    settings = {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "bos_token": START,
        "eos_token": END,
        "model_max_length": context,
    }
    write_json(folder / "tokenizer_config.json", settings)
