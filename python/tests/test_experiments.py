"""The cache, duplicates, variants and requirements, through `regie.run`."""

import pandas
import pytest
from support import cities, job

import regie

VARIANTS = {"other": {"agents": {"clerk": {"model": "sim/other"}}}}
SCORES = {"by_demo": "model == 'demo'"}


def test_a_cache_serves_another_output():
    first, second = (regie.run(job(), cities(3), output=name, cache="replies.db") for name in ["a.jsonl", "b.jsonl"])
    assert [(line["cached_replies"], line["cost_usd"]) for line in second] == [(1, 0)] * 3
    assert [line["output"] for line in second] == [line["output"] for line in first]


def test_duplicates_keep_their_places_when_the_rows_move():
    names = ["Bonn", "Lyon", "Bonn"]
    table = regie.run(job(), pandas.DataFrame({"city": names}), dedupe=True).to_pandas()
    assert list(table["city"]) == names and list(table["duplicate_of"].fillna("")) == ["", "", "1"]

    results = regie.run(job(), pandas.DataFrame({"city": ["Oslo", *names]}), dedupe=True)
    assert [line.get("duplicate_of") for line in results] == [None, None, None, "2"]
    assert sum(line["cost_usd"] > 0 for line in results) == 3


def test_variants_are_compared_and_split_by_a_field():
    frame = pandas.DataFrame({"city": ["Bonn", "Lyon", "Metz"], "country": ["DE", "FR", "FR"]}, index=[7, 8, 9])
    results = regie.run(job(variants=VARIANTS), frame, variants="all", scores=SCORES)
    table = results.to_pandas()
    assert list(table.index) == [7, 7, 8, 8, 9, 9] and list(table["variant"]) == ["base", "other"] * 3

    found = results.compare(by="country")
    assert found["runs"][1]["scores"]["by_demo"]["difference"] == -1
    assert found["groups"]["FR"]["runs"][0]["rows"] == 2
    assert set(results.report(by="country")["groups"]) == {"DE", "FR"}


def test_a_plain_call_after_one_with_variants_gives_one_result_for_each_row():
    grid = regie.run(job(variants=VARIANTS), cities(2), variants=["base", "other"])
    plain = regie.run(job(variants=VARIANTS), cities(2))
    assert [line["id"] for line in plain] == ["0", "1"]
    assert plain.report()["billed_usd"] == pytest.approx(sum(line["cost_usd"] for line in grid))


def test_vary_takes_values_as_they_are():
    results = regie.run(job(), cities(1), vary={"agents.clerk.system": ['Say "a, b".', "0"]})
    assert len({line["variant"] for line in results}) == 2
    with pytest.raises(regie.JobError, match="needs a list"):
        regie.run(job(), cities(1), vary={"agents.clerk.system": "a,b"})


def test_a_requirement_that_is_not_met_is_raised_with_the_results():
    assert regie.run(job(), cities(3), scores=SCORES, require="scores.by_demo.mean == 1").finished
    with pytest.raises(regie.NotMet, match=r"scores.by_demo.low is 0\.4") as raised:
        regie.run(job(), cities(3), scores=SCORES, require=["failed == 0", "scores.by_demo.low > 0.9"])
    assert len(raised.value.results) == 3


def test_an_edited_variant_is_named_although_the_last_call_had_none():
    regie.run(job(variants=VARIANTS), cities(2), variants="all")
    regie.run(job(variants=VARIANTS), cities(2))
    edited = job(variants={"other": {"agents": {"clerk": {"model": "sim/third"}}}})
    with pytest.raises(regie.JobError, match="the variant `other` has changed"):
        regie.run(edited, cities(2), variants="all")
    results = regie.run(edited, cities(2), variants="all", accept_changes=True, redo="variant == 'other' or changed")
    assert [line["model"] for line in results] == ["demo", "third"] * 2
