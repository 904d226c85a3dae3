import json
import sys

import pytest

from kvcliff import Conversation
from kvcliff.core.records import Record
from support import chats

pytestmark = pytest.mark.slow

# Gives the tokens in a file, whatever it is asked.
SCRIPTED = """
import json, sys
from kvcliff import serve
serve(
    lambda keys: dict(device="d", os_build="1", compiler="", runtime="r", compile_cache=False),
    lambda keys, request: dict(
        token_ids=json.load(open("said.json"))[: request["tokens"]],
        bound_capacity=request["capacity"], turns=request["turns"],
    ),
)
"""


@pytest.fixture(scope="module")
def chat(tiny_llama, tmp_path_factory):
    """A chat model, its end of turn, and its reply: one that ends after a few tokens."""
    import torch
    import transformers

    model = transformers.AutoModelForCausalLM.from_pretrained(tiny_llama)
    ends = range(43, 90)
    prompts = torch.tensor([chats.opening(end) for end in ends])
    said = model.generate(prompts, max_new_tokens=8, do_sample=False)[:, prompts.shape[1] :].tolist()
    end, ids = next(
        (end, ids) for end, ids in zip(ends, said, strict=True) if end in ids and ids.index(end) > 2
    )
    folder = chats.write_chat_model(tiny_llama, tmp_path_factory.mktemp("chat") / "model", end)
    return folder, end, ids[: ids.index(end) + 1]


def configure(study, folder, matrix):
    (study.root / "scripted.py").write_text(SCRIPTED)
    study.write(
        {
            "models": {"m": {"source": {"dir": str(folder)}, "precision": "fp32"}},
            "prompts": {"app": {"messages": chats.MESSAGES, "then": ["w7 w6"]}},
            "targets": {
                "scripted": {"runner": "command", "command": [sys.executable, "scripted.py"]},
                "torch": {"runner": "torch"},
            },
            "matrix": [{"model": "m", "target": "scripted", "prompt": "app"} | each for each in matrix],
        }
    )


def test_the_verdict_and_every_claim_stop_at_the_end_of_turn(study, chat):
    folder, end, reply = chat
    (study.root / "said.json").write_text(json.dumps(reply + [1] * 64))
    configure(study, folder, [{"capacity": 64, "turns": [1, 2]}, {"capacity": 64, "fill": 30}])
    study.measure()
    one, two, filled = study.rows()
    assert (one["verdict"], int(one["tokens_read"])) == ("exact", len(reply))
    assert (two["verdict"], "`then`" in two["reason"]) == ("not-run", True)
    assert filled["verdict"] == "corrupt"  # the reply to another prompt
    plain, long = sorted((each["prompt_ids"] for each in study.records()), key=len)
    assert plain == chats.opening(end)
    assert (len(long), long[:9], long[-2:]) == (30, plain[:9], [end, 92])
    assert all(len(each["token_ids"]) == 24 for each in study.records())  # the ledger keeps it all


def test_the_gate_does_not_count_what_follows_a_reply(study, chat):
    folder, _, reply = chat
    (study.root / "said.json").write_text(json.dumps(reply + [1] * 64))
    configure(study, folder, [{"capacity": 64}])
    asked = ("--prompt", "app", "--capacity", "64", "--long-tokens", "24", "--json")
    answer = json.loads(study.kvcliff("gate", "--target", "scripted", *asked, ok=False).stdout)
    assert answer["status"] == "untested" and "`then`" in json.dumps(answer)
    study.measure()
    (envelope,) = json.loads((study.root / "results" / "envelope.json").read_text())["envelopes"]
    assert envelope["longest_run"] == len(chats.OPENING) + len(reply)


def test_later_messages_are_fed_and_every_reply_is_judged(study, chat):
    folder, end, reply = chat
    configure(study, folder, [{"target": "torch", "capacity": 512, "turns": 3, "tokens": 30}])
    study.measure()
    (row,), (record,) = study.rows(), map(Record.model_validate, study.records())
    assert (row["verdict"], row["proves_health"], row["symptom"]) == ("exact", "true", "")
    first, second, _ = record.passages
    assert (list(first[1]), list(second[0])) == (reply, [*first[0], *reply, 91, 7, 6, end, 92])
    study.kvcliff("archive", "--output", "chat.zip")
    study.kvcliff("verify", "chat.zip")


def test_a_reply_that_runs_out_of_tokens_is_closed_by_the_template():
    talk = Conversation(
        {"prompt_ids": [1], "tokens": 6, "turns": 3, "end_ids": [0], "then_ids": [[9, 2]] * 2}
    )
    said = iter([5, 6, 0, 7])
    for _ in talk.turns():
        while talk.wanted and (token := next(said, None)) is not None:
            talk.add(token)
    assert talk.text == [1, 5, 6, 9, 2, 9, 2, 7]
    assert talk.result == {"token_ids": [5, 6, 0, 7], "stop_reason": "length", "turns": 2}
