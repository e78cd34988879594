"""Ids and episodes carry on across the end of a block of 2**24 ids."""

import numpy as np
import pytest

import replaydb


@pytest.mark.slow
def test_an_episode_goes_on_where_one_block_of_ids_ends(tmp_path):
    block = 2**24
    with replaydb.open(tmp_path / "store", capacity=8) as store:
        store.extend(t=np.broadcast_to(np.int8(0), block - 4))
        store.extend(t=np.arange(1, 9, dtype=np.int8))
        assert store.sample_sequences(1, 8)["t"].tolist() == [list(range(1, 9))]
    with replaydb.open(tmp_path / "store") as store:
        window = store.sample_sequences(1, 8)
        assert window.ids.tolist() == [list(range(block - 4, block + 4))]
        assert store.get(window.ids[0])["t"].tolist() == list(range(1, 9))
        assert store.stats()["episodes"] == 1
