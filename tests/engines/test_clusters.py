"""Workers in processes of their own, which share only a bucket with the driver."""

from dataclasses import replace

import pytest

from counterpoise.errors import InputError
from counterpoise.pipelines.driver import run_on_beam
from counterpoise.pipelines.unrolled import run_unrolled
from counterpoise.settings.registry import STUDIES
from tests.engines.cases import CASES
from tests.engines.worker import DOOMED


def test_every_study_has_a_case():
    assert {study for study, _, _ in CASES.values()} == set(STUDIES)


@pytest.mark.parametrize("name", CASES)
def test_the_driver_loop_gives_the_local_answer(cluster, case, name, output):
    study, before = case(name), cluster.workers_started()
    run_on_beam(study.location, replace(study.settings, output=output), cluster.flags)
    study.check(output)
    if name == "benchmark":
        processes, shards = zip(*cluster.writes(), strict=True)
        assert len(shards) == len(set(shards)) >= 16
        # Prism starts one process for a job, and runs its bundles on threads.
        assert len(set(processes)) >= (1 if cluster.engine == "prism" else 2)
        assert cluster.workers_started() - before <= 4, "workers last from one round to the next"


@pytest.mark.parametrize("name", CASES)
def test_the_unrolled_graph_gives_the_local_answer(cluster, case, name, output):
    study = case(name)
    rounds = study.expected.summary["scans"] + 1
    run_unrolled(study.location, replace(study.settings, output=output), rounds, cluster.flags)
    study.check(output)


def test_workers_cannot_see_the_drivers_disk(cluster, case, output):
    study = case("ate")
    settings = replace(study.settings, output=output)
    with pytest.raises(InputError, match="--shared_paths"):
        run_on_beam(str(study.path), settings, cluster.flags)
    with pytest.raises(InputError, match="every worker must be able to see it"):
        run_on_beam(str(study.path), settings, [*cluster.flags, "--shared_paths"])


@pytest.mark.parametrize("recovery", ["retry", "resume"])
def test_a_worker_that_dies_in_a_scan_changes_nothing(cluster, case, output, recovery, caplog):
    if cluster.engine != "flink":
        pytest.skip("tested on Flink")
    study = case("arms")  # a small table with groups would be one shard
    arguments = study.location, replace(study.settings, output=output)
    (cluster.folder / DOOMED).touch()
    cluster.restarts(3 if recovery == "retry" else 0)
    if recovery == "retry":
        run_on_beam(*arguments, cluster.flags)
    else:
        with pytest.raises(Exception, match="FAILED"):
            run_on_beam(*arguments, cluster.flags)
        with caplog.at_level("INFO", "counterpoise"):
            run_on_beam(*arguments, cluster.flags)
        assert f"resuming after scan {study.expected.summary['scans'] - 1}" in caplog.text
    assert not (cluster.folder / DOOMED).exists()
    shards = [shard for _, shard in cluster.writes()]
    assert len(shards) > len(set(shards)) > 1, "the dead worker's shard was written again"
    study.check(output)
