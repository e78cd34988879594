"""What LeRobot's learner asks of its buffers. tests/trainers has the comparison with LeRobot's own."""

import enum

import pytest
import torch

import replaydb
from replaydb.lerobot import ReplayBuffer
from support.lerobot import STATE_KEYS, contents, feed, state, transition


def buffer_at(path, capacity=20, **options):
    return ReplayBuffer(path, capacity, "cpu", **{"use_drq": False, **options})


def test_transitions_come_back_as_floats_and_survive_a_restart(tmp_path):
    feed(buffer_at(tmp_path), range(15)).store.close()
    found = contents(feed(buffer_at(tmp_path), range(15, 25)))
    assert list(found) == list(range(5, 25))
    wanted = {
        "state": {key: value[0].float() for key, value in state(19).items()},
        "action": torch.tensor([0.19, 0.5, -0.5]),
        "reward": torch.tensor(19.0),
        "next_state": {key: value[0].float() for key, value in state(20).items()},
        "done": torch.tensor(0.0),
        "truncated": torch.tensor(1.0),
        "complementary_info": {"discrete_penalty": torch.tensor(-0.5), "gripper": torch.tensor(19.0)},
    }
    torch.testing.assert_close(found[19], wanted, rtol=0, atol=0)


@pytest.mark.parametrize("prefetch", [False, True])
def test_the_iterator_augments_pictures_and_grows_with_the_buffer(tmp_path, prefetch):
    buffer = buffer_at(tmp_path, use_drq=True, image_augmentation_function=torch.neg)
    with pytest.raises(RuntimeError, match="no transitions"):
        next(buffer.get_iterator(8, prefetch))
    batches = feed(buffer, range(3), complementary_info=None).get_iterator(8, prefetch)
    assert len(next(batches)["done"]) == 3
    feed(buffer, range(3, 9), complementary_info=None)
    batch = next(batches)
    assert batch["complementary_info"] is None and len(batch["done"]) == 8
    for part, ahead in {"state": 0, "next_state": 1}.items():
        wanted = state(int(batch["reward"][0]) + ahead)
        assert torch.equal(batch[part][STATE_KEYS[0]][:1], -wanted[STATE_KEYS[0]])
        assert torch.equal(batch[part][STATE_KEYS[1]][:1], wanted[STATE_KEYS[1]])


def test_the_first_transition_fixes_the_keys(tmp_path):
    event = enum.Enum("Events", {"HELP": "is_intervention"}).HELP
    buffer = feed(buffer_at(tmp_path), [0], complementary_info={event: True})
    with pytest.warns(RuntimeWarning, match="discrete_penalty, gripper will not be stored"):
        feed(buffer, [1, 2])
    assert [found["complementary_info"] for found in contents(buffer).values()] == [{event: 1}, {event: 0}, {event: 0}]
    with pytest.raises(replaydb.SchemaError, match="front"):
        buffer.add(**transition(3, state={STATE_KEYS[1]: state(3)[STATE_KEYS[1]]}))
    assert len(buffer) == 3


def test_saving_makes_a_checkpoint_and_no_dataset(tmp_path):
    buffer = feed(buffer_at(tmp_path / "s"), range(5))
    buffer.to_lerobot_dataset(repo_id="x", fps=10, root=tmp_path / "dataset")
    assert [kept.steps for kept in buffer.store.checkpoints()] == [5] and not (tmp_path / "dataset").exists()


def test_a_dataset_that_was_read_in_part_is_read_again(tmp_path):
    frames = [
        {key: value[0] for key, value in state(t).items()}
        | {"action": torch.zeros(3), "next.reward": torch.tensor(t), "episode_index": torch.tensor(t // 4)}
        for t in range(8)
    ]

    def read(dataset, **options):
        return ReplayBuffer.from_lerobot_dataset(tmp_path, dataset, "cpu", STATE_KEYS, use_drq=False, **options)

    with pytest.raises(ValueError, match="at least the dataset's 8 frames"):
        read(frames, capacity=7)
    with pytest.raises(replaydb.SchemaError, match="lacks 'observation"):
        read([*frames[:7], {"episode_index": 1}])
    buffer = read(frames)
    found = contents(buffer).values()
    assert [int(one["next_state"][STATE_KEYS[1]][0]) for one in found] == [1, 2, 3, 3, 5, 6, 7, 7]
    assert [int(one["done"]) for one in found] == [0, 0, 0, 1] * 2 and buffer.store.checkpoints() == []
    with pytest.raises(replaydb.ExistsError, match="go on with ReplayBuffer"):
        read(frames)
