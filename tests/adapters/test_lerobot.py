"""The buffer for LeRobot's learner, without LeRobot itself. tests/trainers compares it with LeRobot's own."""

import enum
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
import torch

import replaydb
from replaydb.lerobot import ReplayBuffer, use_in
from support.lerobot import STATE_KEYS, contents, feed, rows, state, transition


def buffer_at(path, capacity=20, **options):
    return ReplayBuffer(path, capacity, "cpu", **{"use_drq": False, **options})


def test_transitions_come_back_as_floats_and_survive_a_restart(tmp_path):
    feed(buffer_at(tmp_path), range(15)).store.close()
    for use in (contents, lambda buffer: feed(buffer, [0]), lambda buffer: next(buffer.get_iterator(8))):
        with pytest.raises(replaydb.ExistsError, match="has 15 steps"):
            use(buffer_at(tmp_path))
    found = contents(feed(buffer_at(tmp_path, resume=True), range(15, 25)))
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


@pytest.mark.parametrize("prefetch", [False, True])
def test_a_batch_may_be_empty(tmp_path, prefetch):
    buffer = feed(buffer_at(tmp_path), range(3))
    for batch in buffer.sample(0), next(buffer.get_iterator(0, prefetch)):
        torch.testing.assert_close(batch, rows(buffer.sample(1), slice(0)))


def test_threads_may_add_at_once(tmp_path):
    buffer, together = buffer_at(tmp_path, 40), threading.Barrier(4, timeout=20)

    def add(first):
        for t in range(first, 40, 4):
            step = transition(t, complementary_info={f"round {t // 4}": 1})
            together.wait()
            buffer.add(**step)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(add, range(4)))
    found = contents(buffer)
    assert list(found) == list(range(40))
    for t, step in found.items():
        assert step["complementary_info"] == {f"round {n}": n == t // 4 for n in range(10)}


def test_a_later_info_is_stored_and_the_first_state_fixes_its_keys(tmp_path):
    event = enum.Enum("Events", {"HELP": "is_intervention"}).HELP
    buffer = feed(buffer_at(tmp_path / "s"), [0], complementary_info={event: True})
    feed(buffer, [1, 2])
    assert [found["complementary_info"] for found in contents(buffer).values()] == [
        {event: t == 0, "discrete_penalty": -0.5 * (t > 0), "gripper": t} for t in range(3)
    ]
    with pytest.raises(replaydb.SchemaError, match="state has 'later'"):
        buffer.add(**transition(3, state={**state(3), "later": torch.zeros(1, 1)}))
    with pytest.raises(replaydb.SchemaError, match="front"):
        buffer.add(**transition(3, state={STATE_KEYS[1]: state(3)[STATE_KEYS[1]]}))
    with pytest.raises(replaydb.SchemaError, match="next_state lacks"):
        buffer_at(tmp_path / "new").add(**transition(0, next_state=None))
    assert feed(buffer, [3], reward=torch.ones(1, 1), complementary_info=None).sample(8)["reward"].shape == (4,)


def test_only_a_resumed_learner_goes_on_with_stored_steps(tmp_path):
    learner = SimpleNamespace(initialize_replay_buffer=None, initialize_offline_replay_buffer=None)
    use_in(learner, tmp_path, use_drq=False)

    def start(resume):
        policy = SimpleNamespace(input_features=STATE_KEYS, online_buffer_capacity=10)
        cfg = SimpleNamespace(resume=resume, output_dir=tmp_path / "run", policy=policy)
        return learner.initialize_replay_buffer(cfg, "cpu", "cpu")

    with pytest.raises(replaydb.NotFoundError, match=r"resumes, but .* has no steps"):
        start(resume=True)
    feed(start(resume=False), range(3)).store.close()
    with pytest.raises(replaydb.ExistsError, match="earlier run"):
        start(resume=False)
    assert len(feed(start(resume=True), [3])) == 4
    use_in(learner, tmp_path, resume=False, use_drq=False)
    assert feed(start(resume=False), [0]).store.path == tmp_path / "replay" / "1"
    use_in(learner, tmp_path / "lost", resume=True, use_drq=False)
    assert len(start(resume=True)) == 0


def test_a_pickle_has_the_steps_of_its_time(tmp_path):
    buffer = feed(buffer_at(tmp_path), range(3))
    saved = pickle.dumps(buffer)
    feed(buffer, range(3, 6)).store.close()
    with pytest.warns(RuntimeWarning, match="later-steps"):
        assert list(contents(feed(pickle.loads(saved), [9]))) == [0, 1, 2, 9]


def test_saving_makes_a_checkpoint_and_no_dataset(tmp_path):
    buffer = feed(buffer_at(tmp_path / "s"), range(5))
    buffer.to_lerobot_dataset(repo_id="x", fps=10, root=tmp_path / "dataset")
    assert [kept.steps for kept in buffer.store.checkpoints()] == [5] and not (tmp_path / "dataset").exists()


def test_only_the_8_bit_pictures_of_a_dataset_are_scaled(tmp_path):
    values = torch.tensor([0, 51, 255], dtype=torch.uint8)
    given = {STATE_KEYS[0]: values.view(3, 1, 1), STATE_KEYS[1]: values, "observation.images.depth": values.float()}
    frame = {**given, "action": torch.zeros(3), "next.reward": torch.tensor(0), "episode_index": torch.tensor(0)}
    step = contents(ReplayBuffer.from_lerobot_dataset(tmp_path, [frame] * 2, "cpu", given, use_drq=False))[0]
    wanted = {key: value.float() for key, value in given.items()}
    wanted[STATE_KEYS[0]] = torch.tensor([0, 0.2, 1]).view(3, 1, 1)
    torch.testing.assert_close([step["state"], step["next_state"]], [wanted] * 2, rtol=0, atol=0)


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
    with pytest.raises(replaydb.FormatError, match="only a part of a dataset"):
        buffer_at(tmp_path, None)
    buffer = read(frames)
    found = contents(buffer).values()
    assert [int(one["next_state"][STATE_KEYS[1]][0]) for one in found] == [1, 2, 3, 3, 5, 6, 7, 7]
    assert [int(one["done"]) for one in found] == [0, 0, 0, 1] * 2 and buffer.store.checkpoints() == []
    with pytest.raises(replaydb.ExistsError, match="resume=True"):
        read(frames)
    assert len(contents(read(frames, resume=True))) == 8
