"""Four times the shards must cost about four times as much. A step that is quadratic costs sixteen times as much."""

import pytest

from helpers.growth import JOBS, costs

# Above 4, because the second round of an exchange has little to do at 20 shards.
MOST_GROWTH = 8


@pytest.mark.outside
@pytest.mark.parametrize("flow", JOBS)
def test_each_step_grows_in_proportion_to_the_shards(tmp_path, flow):
    few, many = (costs(flow, tmp_path / str(shards), shards, records_per_shard=30) for shards in (20, 80))
    growth = {(step, name): many[step][name] / few[step][name] for step in many for name in many[step]}
    assert min(growth[step, "requests"] for step in many) > 1
    assert {each: factor for each, factor in growth.items() if factor > MOST_GROWTH} == {}
