"""The tiny Llama as a chat model. Its words w90 to w92 open the roles' turns."""

import json
import shutil

MESSAGES = [{"role": "system", "content": "w9 w3"}, {"role": "user", "content": "w5 w17 w42 w8"}]
OPENING = [90, 9, 3, "end", 91, 5, 17, 42, 8, "end", 92]
_TEMPLATE = (
    "{% for m in messages %}{{ {'system': 'w90', 'user': 'w91', 'assistant': 'w92'}[m.role] }} "
    "{{ m.content }} END {% endfor %}{% if add_generation_prompt %}w92{% endif %}"
)


def write_chat_model(tiny_llama, folder, end):
    """A copy whose template ends each turn with the id `end`. Only the template says so."""
    shutil.copytree(tiny_llama, folder)
    (folder / "chat_template.jinja").write_text(_TEMPLATE.replace("END", f"w{end}"))
    definition = json.loads((folder / "tokenizer.json").read_text())
    flags = {"single_word": True, "lstrip": False, "rstrip": False, "normalized": False, "special": True}
    definition["added_tokens"].append({"id": end, "content": f"w{end}", **flags})
    (folder / "tokenizer.json").write_text(json.dumps(definition))
    return folder


def opening(end):
    """The ids of MESSAGES."""
    return [end if each == "end" else each for each in OPENING]
