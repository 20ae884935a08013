import pytest

from shardmill.errors import InputError
from shardmill.runtime.stages.managed_cluster import ClusterRecipe, managed_cluster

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
