"""Tokenises a text with transformers, for a model that ships no tokenizer.json."""

import json
import sys
from pathlib import Path

from kvcliff._util.files import write_json


def main(job_path: str) -> None:
    """Encodes the `text` of the job in `job_path`, and writes the ids to the job's `out`."""
    from transformers import AutoTokenizer

    job = json.loads(Path(job_path).read_bytes())
    tokenizer = AutoTokenizer.from_pretrained(job["folder"], trust_remote_code=job["trust_remote_code"])
    write_json(Path(job["out"]), tokenizer(job["text"], add_special_tokens=job["special"])["input_ids"])


if __name__ == "__main__":
    main(sys.argv[1])
