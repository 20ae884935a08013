import shlex

import dask
import pytest
from dask_jobqueue import SLURMCluster
from distributed.cli.dask_worker import main as dask_worker

from shardmill.errors import InputError
from shardmill.runtime.dask_cluster import ClusterRecipe, _for_jobqueue, managed_cluster

JOBS = {"cores": 1, "memory": "2GB", "interface": "lo", "job_script_prologue": ["export TOKEN=secret"]}
LOCAL = {"host": "127.0.0.1", "dashboard_address": None, "n_workers": 1}


@pytest.mark.parametrize(
    ("manager", "settings", "typed", "meant"),
    [
        ("dask_jobqueue.SLURMCluster", JOBS, "wall_time", "walltime"),
        ("distributed.LocalCluster", LOCAL, "thread_per_worker", "threads_per_worker"),
    ],
)
def test_a_misspelt_setting_is_named_and_the_others_are_not_shown(tmp_path, manager, settings, typed, meant):
    recipe = ClusterRecipe(manager, settings | {typed: 1}, workers=1, shared_folder=str(tmp_path))
    with pytest.raises(InputError) as refusal, managed_cluster(recipe):
        pass
    assert str(refusal.value) == f"--dask_settings: {manager} has no setting `{typed}`. Did you mean {meant}?"


@pytest.mark.parametrize(("given", "workers"), [({}, 16), ({"cores": 4}, 4), ({"processes": 2}, 2)])
def test_a_worker_has_one_thread_whatever_the_sites_file_says(tmp_path, given, workers):
    site = {"cores": 16, "processes": 4, "memory": "32GB"}
    with dask.config.set({f"jobqueue.slurm.{name}": value for name, value in site.items()}):
        settings = _for_jobqueue(ClusterRecipe("", given, workers=1, shared_folder=str(tmp_path)), SLURMCluster)
        job = SLURMCluster.job_cls(
            "tcp://127.0.0.1:1",
            "job",
            **{name: settings.get(name) for name in ("cores", "processes", "worker_extra_args")},
        )
    arguments = shlex.split(job.job_script().partition("distributed.cli.dask_worker")[2])
    flags = dask_worker.make_context("worker", arguments).params
    assert (flags["nthreads"], int(flags["n_workers"])) == (1, workers)
