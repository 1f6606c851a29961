import runpy
from pathlib import Path

import pytest

from tests.support.runs import trainer_for

SCRIPT = Path(__file__).parents[1] / "scripts/benchmark.py"


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_the_speed_limit_counts_an_updates_products(precision):
    script = runpy.run_path(str(SCRIPT))
    settings = script["CARTPOLE"] | {"agent": "dqn", "precision": precision}
    trainer = trainer_for(settings.pop("env"), **settings)
    trainer.start_episodes()
    first_layer, forward = 2 * 4 * 64, 2 * (4 * 64 + 64 * 64 + 64 * 2)
    assert script["operations_per_update"](trainer) == 32 * (4 * forward - first_layer)
