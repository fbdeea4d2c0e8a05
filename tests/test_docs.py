"""The docs' links lead somewhere, and their introductory examples run."""

import re
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import counterpoise as cp
from counterpoise.cli import cli
from examples import demo

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    links = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8"))
    for name, anchor in links:
        target = page.parent / name if name else page
        assert target.exists()
        assert not anchor or anchor in anchors(target), f"{name}#{anchor}"


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.M)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def blocks(page, language):
    text = (ROOT / page).read_text(encoding="utf-8")
    return [
        body for kind, body in re.findall(r"```(\w*)\n(.*?)```", text, re.S) if kind == language
    ]


def run_python(page):
    exec("\n".join(blocks(page, "python")), names := {})
    return names


def run_command(page, name):
    lines = "".join(blocks(page, "")).replace("\\\n", " ").splitlines()
    (line,) = (line for line in lines if line.startswith(f"counterpoise {name} "))
    done = CliRunner().invoke(cli, shlex.split(line)[1:])
    assert done.exit_code == 0, done.output
    return done.stdout


def test_the_examples_of_the_readme_run_after_the_demo(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("demo-output").mkdir()
    demo.trainees_and_survey().to_parquet("demo-output/training.parquet")
    printed, result = run_command("README.md", "patt"), run_python("README.md")["result"]
    assert printed.splitlines()[1] == repr(result).splitlines()[1]
    assert result.estimates.ci_low[0] < 1794 < result.estimates.ci_high[0]  # the experiment's


def test_the_examples_of_the_studies_page_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = run_python("docs/studies.md")
    assert names["weights"] @ names["users"].age == pytest.approx(40)

    names["users"].to_parquet("users.parquet")
    for name, text in zip(["targets", "study"], blocks("docs/studies.md", "toml"), strict=True):
        Path(f"{name}.toml").write_text(text)
    run_command("docs/studies.md", "reweight")
    assert CliRunner().invoke(cli, ["patt", "--config", "study.toml"]).exit_code == 0
    assert len(run_python("docs/output.md")["weights"]) == len(names["users"])


def test_the_examples_of_the_transforms_page_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    users = pd.DataFrame({"user_id": range(500), "x_1": rng.normal(size=500)})
    users = users.assign(treated=rng.random(500) < 0.3, sessions=rng.poisson(2, 500))
    Path("users").mkdir()
    users.assign(spend=users.x_1 + 2 * users.treated).to_parquet("users/all.parquet")
    run_python("docs/transforms.md")
    assert cp.Result.load("out").estimates.estimate[0] == pytest.approx(2)


def test_compare_prints_what_its_page_says(lalonde, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    lalonde.to_parquet("lalonde.parquet")
    (shown,) = blocks("docs/evaluation.md", "text")
    printed = run_command("docs/evaluation.md", "compare")
    # The second table has imbalances that are only rounding.
    assert printed.split("\n\n")[0].split() == shown.split("\n\n")[0].split()
