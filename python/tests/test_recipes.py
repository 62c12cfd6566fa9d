"""The recipes of the manual, run from the page's own code blocks."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pandas
import pytest
from support import ROOT

SECTIONS = (ROOT / "docs/recipes.md").read_text().split("\n## ")[1:]
RECIPES = {section.splitlines()[0]: re.findall(r"```sh\n(.*?)```", section, re.DOTALL) for section in SECTIONS}
RECEIPTS = ["bakery.png", "garage.png", "stationer.pdf"]


@pytest.fixture(autouse=True)
def checkout(folder, monkeypatch):
    """The folder has the scans, and `regie` is on the path."""
    shutil.copytree(ROOT / "config/scans", "config/scans")
    Path("bin").mkdir()
    Path("bin/regie").symlink_to(os.environ["REGIE_BIN"])
    monkeypatch.setenv("PATH", str(folder / "bin"), prepend=os.pathsep)


def shell(script):
    done = subprocess.run(["sh", "-e", "-c", script], capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    return done.stdout


def follow(title):
    return shell("\n".join(RECIPES[title]))


def test_every_recipe_has_a_test():
    assert list(RECIPES) == [
        "Enrich a table with a Python tool",
        "Evaluate and compare",
        "Run an experiment and gate CI on it",
        "Extract from scans",
        "Overnight at half price",
    ]


def test_a_table_is_enriched_by_a_python_tool():
    shown = follow("Enrich a table with a Python tool")
    table = pandas.read_csv("enriched.csv")
    assert list(table["country"]) == ["DE", "FR", "PT"]
    assert table["output.percent"].dtype == "int64"
    assert (table["tool_calls"] > 0).all() and (table["tool_errors"] == 0).all()
    assert "vat_rate" in shown


def test_two_models_are_compared():
    shown = follow("Evaluate and compare")
    assert "4 rows in both" in shown and "Score correct" in shown


def test_an_experiment_is_compared_and_a_gate_fails_a_model_that_guesses():
    shown = follow("Run an experiment and gate CI on it")
    grid = pandas.read_json("grid.jsonl", lines=True)
    assert grid["variant"].value_counts().to_dict() == {"base": 900, "small": 900, "reasoned": 900}
    assert shown.count("pass@3") == 3 and 'category = "small"' in shown
    assert shown.endswith("Exit status 4\n")

    shell("regie run job.toml rows.csv -o next.jsonl --cache replies.db --require 'scores.correct.low >= 0.2'")
    assert list(pandas.read_json("next.jsonl", lines=True)["cached_replies"]) == [1] * 400


def test_fields_are_extracted_from_scans():
    follow("Extract from scans")
    table = pandas.read_excel("receipts.xlsx")
    assert list(table["path"]) == RECEIPTS
    assert table[["output.shop", "output.total"]].notna().all(axis=None)


def test_a_night_in_batches_costs_half():
    shown = follow("Overnight at half price")
    shell("regie run overnight.toml tickets.txt -o live.jsonl")
    batched, live = (pandas.read_json(name, lines=True) for name in ["answers.jsonl", "live.jsonl"])
    assert list(batched["turns"]) == [3] * 200 and (batched["tool_errors"] == 0).all()
    assert batched["cost_usd"].sum() == pytest.approx(live["cost_usd"].sum() / 2, rel=0.01)
    assert "the tier saved" in shown


def test_the_job_of_scans_runs_as_its_comment_says():
    [command] = re.findall(r"^# +(regie run .*)$", Path("config/scans/job.toml").read_text(), re.MULTILINE)
    shell(command)
    table = pandas.read_excel("receipts.xlsx")
    assert list(table["id"]) == RECEIPTS
    assert {"output.shop", "output.date", "output.total"} <= set(table.columns)
    assert "attached: stationer.pdf (application/pdf, 1 page" in shell("regie show receipts.xlsx.db stationer.pdf")
