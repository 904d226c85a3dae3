"""A runner for transformers' own `generate`, which reads the prompt in chunks of 128 tokens."""

from importlib.metadata import version

from kvcliff import serve


def probe(keys: dict) -> dict:
    """Names the release."""
    runtime = f"transformers {version('transformers')}"
    return {
        "device": "cpu",
        "os_build": "",
        "compiler": "",
        "runtime": runtime,
        "cache": "dynamic",
        "settings": [],
    }


def run(keys: dict, request: dict) -> dict:
    """Reads greedy tokens, past any end of sequence."""
    import torch
    import transformers

    model = transformers.AutoModelForCausalLM.from_pretrained(request["bundle"], dtype=torch.float32)
    model.generation_config.eos_token_id = None
    prompt = torch.tensor([request["prompt_ids"]])
    text = model.generate(
        prompt,
        attention_mask=torch.ones_like(prompt),
        max_new_tokens=request["tokens"],
        prefill_chunk_size=128,
    )
    return {"token_ids": text[0, prompt.shape[1] :].tolist(), "bound_capacity": None}


if __name__ == "__main__":
    serve(probe, run)
