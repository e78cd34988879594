"""A handle that is in use is passed to other processes, by fork or by pickle."""

import multiprocessing
import pickle
import threading

import pytest
from crash import effort, steps, workers
from crash.processes import PATIENCE, Child

import replaydb

METHODS = pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])


def context_for(method):
    context = multiprocessing.get_context(method)
    if method == "forkserver":
        context.set_forkserver_preload(["replaydb", "crash.workers"])
    return context


def receive(link):
    assert link.poll(PATIENCE)
    return link.recv()


def draws_of_workers(path, method, count):
    context = context_for(method)
    with replaydb.open(path, capacity=100, seed=5, commit_interval=3600) as store:
        store.extend(steps.make(range(40)))
        store.sample(4)
        links, processes = [], []
        for _ in range(count):
            link, remote = context.Pipe()
            processes.append(context.Process(target=workers.sample, args=(store, remote)))
            processes[-1].start()
            remote.close()
            links.append(link)
        assert [receive(link) for link in links] == [list(range(40))] * count
        store.extend(steps.make(range(40, 60)))
        store.flush()
        for link in links:
            link.send(None)
        seen, drawn = zip(*map(receive, links), strict=True)
        assert seen == (list(range(60)),) * count
        for process in processes:
            process.join(PATIENCE)
            assert process.exitcode == 0
        store.add(steps.one(60))
        return [*drawn, workers.draw(store)]


@METHODS
def test_workers_see_everything_and_draw_their_own_repeatable_streams(path, method):
    drawn = draws_of_workers(path / "first", method, 4)
    assert len(set(map(tuple, drawn))) == 5
    assert draws_of_workers(path / "again", method, 2)[:2] == drawn[:2]


@METHODS
def test_child_of_multiprocessing_commits_when_it_returns(path, method):
    with replaydb.open(path, capacity=100, shared=True, commit_interval=3600) as store:
        store.add(steps.one(0))
        process = context_for(method).Process(target=workers.add_and_return, args=(store, 1))
        process.start()
        process.join(PATIENCE)
        assert process.exitcode == 0
        assert steps.keys_of(store) == [0, *range(steps.LANE, steps.LANE + 3)]


def test_tasks_of_a_pool_draw_different_batches(path):
    with replaydb.open(path, capacity=100, seed=1) as store, context_for("fork").Pool(2) as pool:
        store.extend(steps.make(range(40)))
        drawn = pool.map(workers.draw, [store] * 6, chunksize=1)
        assert len(set(map(tuple, drawn))) == 6


def test_pickle_is_a_small_reference_with_a_stream_for_each_process(path):
    with replaydb.open(path, capacity=100, seed=1, commit_interval=3600) as store:
        store.extend(steps.make(range(40)))
        pickled = pickle.dumps(store)
        with replaydb.open(path, mode="r") as reader:
            assert len(reader) == 40
    assert len(pickled) < 2000
    first, second = (Child(lambda: workers.draw(pickle.loads(pickled))).result() for _ in range(2))
    assert first != second


def test_fork_while_threads_are_inside_calls(path):
    store = replaydb.open(path, capacity=200, priority_alpha=0.5, commit_interval=0.002, threads=2)
    store.extend(steps.make(range(10)))
    batches, stop, failures = store.batches(8), threading.Event(), []

    def repeat(call):
        try:
            for count in range(10, 10**9):
                call(count)
                if stop.wait(0.0005):
                    return
        except Exception as error:
            failures.append(error)

    calls = [
        lambda key: store.add(steps.one(key)),
        lambda _: store.update_priorities(next(batches).ids, [2.0] * 8),
        lambda _: replaydb.open(path, mode="r").close(),
    ]
    threads = [threading.Thread(target=repeat, args=(call,)) for call in calls]
    for thread in threads:
        thread.start()

    def use():
        keys = steps.keys_of(store)
        assert keys == list(range(keys[0], keys[0] + len(keys)))
        steps.check(store.sample(64))
        steps.check(next(batches))
        store.close()

    for _ in range(effort.rounds(10, 150)):
        Child(use).result()
    stop.set()
    for thread in threads:
        thread.join()
    assert failures == []
    store.close()
    assert replaydb.verify(path, full=True)["problems"] == []
