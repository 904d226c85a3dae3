"""A phone stand-in that really decodes any Llama folder: `computing_phone.py STATE.json probe|run ...`.

It knows only the runner protocol and the folder's config.json. STATE.json may hold Python
expressions over the request's fields, `prompt_length`, `state` (elements) and `runs` (so far):
`corrupt`, `crash`, `refuse`, `locked` (over `runs` alone), `bound`, `decode_s` and `gpu`.
"""

import hashlib
import json
import sys
from pathlib import Path


def greedy(folder, config, prompt_ids, count):
    """The Llama's next `count` tokens, by an implementation that shares nothing with the oracle."""
    import numpy as np
    from safetensors.numpy import load_file

    weights = {
        name: each.astype(np.float32) for name, each in load_file(folder / "model.safetensors").items()
    }
    size, kv_heads = config["head_dim"], config["num_key_value_heads"]
    theta = config.get("rope_theta") or config["rope_parameters"]["rope_theta"]
    frequencies = float(theta) ** -(np.arange(0, size, 2) / size)
    shape = (config["num_hidden_layers"], kv_heads, len(prompt_ids) + count, size)
    keys, values = np.zeros(shape), np.zeros(shape)

    def norm(x, name):
        return x / np.sqrt((x * x).mean() + config["rms_norm_eps"]) * weights[f"{name}.weight"]

    def rotate(x, position):
        cos, sin = np.cos(position * frequencies), np.sin(position * frequencies)
        first, second = np.split(x, 2, axis=-1)
        return np.concatenate([first * cos - second * sin, second * cos + first * sin], axis=-1)

    def block(x, layer, position):
        def project(name, x):
            return weights[f"model.layers.{layer}.{name}_proj.weight"] @ x

        y = norm(x, f"model.layers.{layer}.input_layernorm")
        query = rotate(project("self_attn.q", y).reshape(kv_heads, -1, size), position)
        keys[layer, :, position] = rotate(project("self_attn.k", y).reshape(kv_heads, size), position)
        values[layer, :, position] = project("self_attn.v", y).reshape(kv_heads, size)
        scores = query @ keys[layer, :, : position + 1].transpose(0, 2, 1) / np.sqrt(size)
        attention = np.exp(scores - scores.max(-1, keepdims=True))
        read = attention / attention.sum(-1, keepdims=True) @ values[layer, :, : position + 1]
        x = x + project("self_attn.o", read.ravel())
        y = norm(x, f"model.layers.{layer}.post_attention_layernorm")
        gate = project("mlp.gate", y)
        return x + project("mlp.down", gate * (1 + np.tanh(gate / 2)) / 2 * project("mlp.up", y))

    ids = list(prompt_ids)
    for position in range(len(prompt_ids) + count - 1):
        x = weights["model.embed_tokens.weight"][ids[position]]
        for layer in range(shape[0]):
            x = block(x, layer, position)
        if position == len(ids) - 1:
            ids.append(int((weights["lm_head.weight"] @ norm(x, "model.norm")).argmax()))
    return ids[len(prompt_ids) :]


def remembered(store, folder, config, prompt_ids, count):
    """`greedy`, computed once for each model and prompt: importing numpy is most of a run's cost."""
    key = hashlib.sha256((folder / "model.safetensors").read_bytes())
    key.update(json.dumps([config, prompt_ids, count]).encode())
    path = store / key.hexdigest()
    if not path.exists():
        store.mkdir(exist_ok=True)
        path.write_text(json.dumps(greedy(folder, config, prompt_ids, count)))
    return json.loads(path.read_text())


def main(state_path, verb, *paths):
    rules, calls = json.loads(Path(state_path).read_text()), Path(state_path).with_suffix(".calls")
    known = {"runs": len(calls.read_text().splitlines()) if calls.exists() else 0}

    def rule(name, default="False"):
        return eval(rules.get(name, default), dict(known))

    if verb == "probe":
        identity = {"device": "stand-in", "os_build": "24A1", "compiler": "c1", "runtime": "r1"}
        print(json.dumps(identity | rules.get("identity", {})))
        return
    if rule("locked"):
        print("The phone is locked. Unlock it.", file=sys.stderr)
        sys.exit(75)
    request = json.loads(Path(paths[0]).read_text())
    with calls.open("a") as log:
        log.write(json.dumps({"event": "start", "request": request}) + "\n")
    folder = Path(request["bundle"])
    config = json.loads((folder / "config.json").read_text())
    known |= request | {"prompt_length": len(request["prompt_ids"])}
    known["bound"] = rule("bound", "capacity")
    per_position = config["num_hidden_layers"] * config["num_key_value_heads"] * config["head_dim"]
    known["state"] = per_position * (known["bound"] or request["capacity"])
    if rule("crash"):
        sys.exit(1)
    result = {"protocol": 1, "run_id": request["run_id"], "status": "refused"}
    if not rule("refuse"):
        count = min(request["tokens"], (known["bound"] or request["capacity"]) - known["prompt_length"])
        # Garbage differs from run to run only where a test pays for scoring each kind.
        ids = (
            [rule("garbage", "77")] * count
            if rule("corrupt")
            else remembered(calls.with_suffix(".outputs"), folder, config, request["prompt_ids"], count)
        )
        result |= {
            "status": "ok",
            "token_ids": ids,
            "bound_capacity": known["bound"],
            "decode_s": rule("decode_s", "None"),
        }
        result |= {"gpu": rule("gpu", "None")}
        result |= {"turns": request["turns"]} if rules.get("echoes_turns", True) else {}
    Path(paths[1]).write_text(json.dumps(result))


if __name__ == "__main__":
    main(*sys.argv[1:])
