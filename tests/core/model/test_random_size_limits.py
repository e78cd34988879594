"""max_disk and prune(max_size=) agree with a model, under random added fields, updates, drops and checkpoints."""

import pytest

from support.size_model import SizeRun


@pytest.mark.slow
@pytest.mark.parametrize("seed", [*range(7), 45, 183, 223])
def test_a_limit_in_bytes_takes_only_the_oldest_steps_that_do_not_fit(path, seed):
    SizeRun(seed, path).run(calls=120)
