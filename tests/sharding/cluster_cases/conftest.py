"""The cluster that all the cases share."""

import pytest

from support.loopback_ray import LocalCluster


@pytest.fixture(scope="session")
def cluster(tmp_path_factory):
    """The nodes "a", where the driver runs, and "b"."""
    cluster = LocalCluster(tmp_path_factory.mktemp("disks"), ["a", "b"])
    yield cluster
    cluster.stop()
