"""`counterpoise history`."""

import json
import re
import shutil
from pathlib import Path

import pandas as pd
import pytest

import counterpoise as cp
from benchmarks.fake_bucket import Stored
from tests import cloud
from tests.folders import contents
from tests.support import STUDY, command, make_table, summary_of

fake_bucket = cloud.fake_bucket

DAYS = ["2026-01-30", "2026-01-31", "2026-02-03"]
ODD = "=<b>y</b>"
RELEASED = Path(__file__).parents[1] / "released/format_1"


@pytest.fixture(scope="module")
def nights(tmp_path_factory):
    folder = tmp_path_factory.mktemp("nights")
    for seed, day in enumerate(DAYS):
        table = make_table(400 + seed, seed).rename(columns={"y": ODD})
        settings = STUDY | {"outcomes": [ODD, "z"], "level": 0.9 if seed == 2 else 0.95}
        cp.patt(table, **settings, output=folder / "{run_date:%Y/%m/%d}", run_date=day)
    return folder


@pytest.fixture
def root(nights, tmp_path):
    return shutil.copytree(nights, tmp_path / "results")


def test_the_table_has_each_dates_figures_and_the_missing_dates(root):
    done = command("history", root)
    assert (
        "3 results from 2026-01-30 to 2026-02-03. Missing: 2026-02-01 to 2026-02-02." in done.stdout
    )
    assert "On 2026-02-03 these changed: level." in done.stdout
    table = pd.read_csv(root / "history.csv")
    assert list(table.run_date[table.status == "missing"]) == ["2026-02-01", "2026-02-02"]
    assert list(table.outcome.dropna().unique()) == [f"'{ODD}", "z"]
    for day in DAYS:
        summary = summary_of(root / day.replace("-", "/"))
        (row,) = table[(table.run_date == day) & (table.outcome == "z")].to_dict("records")
        for key in ("estimate", "ci_low", "ci_high"):
            assert row[key] == pytest.approx(summary["estimates"][1][key])
        assert row["treated_rows"] + row["control_rows"] == summary["rows"]["read"]
        assert row["control_ess"] == pytest.approx(summary["arms"]["control"]["ess"])
        assert row["max_abs_smd"] == pytest.approx(summary["max_abs_smd"], abs=0)
        assert set(pd.read_csv(root / row["folder"] / "estimates.csv").run_date) == {day}


def test_the_page_draws_the_intervals_with_a_gap_and_keeps_text_as_text(root):
    command("history", root)
    page = (root / "history.html").read_text(encoding="utf-8")
    figures = json.loads(re.search(r'id="figures">(.*?)</script>', page)[1])
    (trace,), first = figures["estimate-0"]["data"], summary_of(root / "2026/01/30")["estimates"][0]
    assert [y is None for y in trace["y"]] == [False, False, True, True, False]
    assert trace["y"][0] + trace["error_y"]["array"][0] == pytest.approx(first["ci_high"])
    assert {"rows", "ess", "balance"} < figures.keys()
    assert ODD not in page


@pytest.mark.parametrize("name", ["history.csv", "history.html"])
def test_it_replaces_its_own_files_and_no_one_elses(root, name):
    assert [command("history", root).exit_code for _ in range(2)] == [0, 0]
    (root / name).write_bytes(edited := b"my note" + (root / name).read_bytes())
    done = command("history", root)
    assert (done.exit_code, (root / name).read_bytes()) == (2, edited)
    assert command("history", root, overwrite=True).exit_code == 0


@pytest.mark.parametrize("study", ["ate", "balance", "compare", "event_log", "reweight", "synth"])
def test_released_results_are_dated_by_their_folders_and_may_be_weekly(tmp_path, study):
    for day in ("20260105", "20260112", "20260126"):
        shutil.copytree(RELEASED / study, tmp_path / f"day={day}")
    assert "Missing: 2026-01-19." in command("history", tmp_path).stdout
    records = summary_of(RELEASED / study)["estimates"]
    assert len(pd.read_csv(tmp_path / "history.csv")) == 3 * len(records) + 1


@pytest.mark.parametrize("content", ["{", '{"format": 1}'])
def test_a_torn_or_foreign_summary_is_a_missing_date_and_is_named(root, content):
    (root / "2026/01/31/summary.json").write_text(content)
    done = command("history", root)
    assert "Missing: 2026-01-31 to 2026-02-02." in done.stdout
    assert "2026/01/31" in done.stderr


def test_two_studies_or_none_are_bad_input(root, tmp_path):
    shutil.copytree(root / "2026/01/30", root / "another")
    for folder, message in {
        root: "both results for 2026-01-30",
        tmp_path / "no": "no dated",
    }.items():
        done = command("history", folder)
        assert (done.exit_code, message in done.stderr) == (2, True)


def test_in_a_bucket_it_reads_only_the_summaries(root, fake_bucket):
    fake_bucket.objects |= {f"r/{name}": Stored(own) for name, own in contents(root).items()}
    assert command("history", "gs://bkt/r").exit_code == command("history", root).exit_code == 0
    assert fake_bucket.objects["r/history.csv"].content == (root / "history.csv").read_bytes()
    read = {name.split("/")[-1] for kind, name in fake_bucket.requests if kind == "read"}
    assert read == {"summary.json", "history.csv", "history.html"}
