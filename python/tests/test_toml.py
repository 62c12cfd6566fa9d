import tomllib
from pathlib import Path

import pytest

from regie import JobError
from regie._toml import dumps


def test_a_job_reads_back_as_it_was():
    text = 'a "quote" \\ \n\t\x00\x7f \U0001f600 ]\n[job]'
    job = {
        "agents": {"a.b": {"prompt": text, "tools": [], "temperature": 1e-7, "ask_user": True}},
        "models": {"local/qwen": {"price": {"input": 0, "long": {}}}, "": {}},
        "tools": {"t": {"input_schema": {"$defs": {text: {"anyOf": [{"enum": [1, "a"]}]}}}}},
        "job": {"budget_usd": 5.0},
    }
    assert tomllib.loads(dumps(job)) == job


def test_none_is_left_out_and_a_path_is_text():
    assert tomllib.loads(dumps({"job": {"budget_usd": None, "python": Path("py")}})) == {"job": {"python": "py"}}
    with pytest.raises(JobError, match="a list cannot hold `None`"):
        dumps({"job": {"a": [None]}})
