"""A whole runner: transformers with its usual growing cache, on the CPU. Copy it for a runtime of your own.

targets:
  mine: {runner: command, command: [python, transformers_runner.py]}
"""

import platform
from importlib.metadata import version

from kvcliff import Conversation, ProbeResult, Refusal, RunRequest, RunResult, serve


def probe(keys: dict) -> ProbeResult:
    """Says who this target is. When the answer changes, its cells run again."""
    return ProbeResult(
        device=platform.node(),
        os_build=platform.platform(),
        compiler=f"torch {version('torch')}",
        runtime=f"transformers {version('transformers')}",
        compile_cache=False,
        cache="dynamic",  # it binds no capacity
        settings=["temperature", "turns", "then"],
        options=["attention"],
    )


def run(keys: dict, request: RunRequest) -> RunResult:
    """Generates one cell's tokens. It never judges them."""
    attention = request["options"].get("attention", "sdpa")
    if attention not in ("eager", "sdpa"):
        raise Refusal("`attention` is eager or sdpa.")

    import torch  # only here, since every plan calls the probe
    from transformers import AutoModelForCausalLM

    model = AutoModelForCausalLM.from_pretrained(
        request["bundle"], dtype=torch.float32, attn_implementation=attention
    )
    talk, cache, cached = Conversation(request), None, 0
    with torch.inference_mode():
        for _ in talk.turns():
            while talk.wanted:
                output = model(torch.tensor([talk.text[cached:]]), past_key_values=cache, use_cache=True)
                cache, cached, logits = output.past_key_values, len(talk.text), output.logits[0, -1]
                if temperature := request["temperature"]:
                    talk.add(int(torch.multinomial(torch.softmax(logits / temperature, -1), 1)))
                else:
                    talk.add(int(logits.argmax()))
    return RunResult(**talk.result, bound_capacity=None)


if __name__ == "__main__":
    serve(probe, run)
