"""The cache and the shared index are mapped files, which others can change and the kernel can take back."""

import contextlib
import ctypes
import faulthandler
import itertools
import mmap
import os
import re
import resource
import shutil
import signal
import time
from pathlib import Path

import numpy as np
import pytest
from crash import effort, mounts, shim, steps
from crash.processes import Child
from crash.shim import Action, Call
from crash.test_disk_reads import DRAWS, drop_page_cache, fill, fill_with_states, require_disk
from crash.test_full_disk import use_up

import replaydb
from support.batches import assert_same_batch

MIB = 2**20


def mappings(file):
    """Each of this process's mappings of `file`, as its address, its size and its offset in the file."""
    found = re.findall(
        rf"^(\w+)-(\w+) r--s (\w+) .* {re.escape(str(file))}$", Path("/proc/self/maps").read_text(), re.M
    )
    return [(int(start, 16), int(stop, 16) - int(start, 16), int(offset, 16)) for start, stop, offset in found]


def mapped_bytes(path):
    return sum(size for _, size, _ in mappings(path / "data.mdb"))


def limit_address_space(more_bytes):
    used = int(Path("/proc/self/statm").read_text().split()[0]) * mmap.PAGESIZE
    resource.setrlimit(resource.RLIMIT_AS, (used + more_bytes, resource.RLIM_INFINITY))


def warm(store):
    for _ in range(30):
        store.sample(500)


def test_a_cached_draw_reads_neither_the_data_nor_the_index_with_a_system_call(path):
    fill(path)
    with replaydb.open(path, mode="r") as store:
        warm(store)
        assert mappings(path / "replaydb.index")
        shim.watch(path.parent)
        counts = []
        for draw in list(DRAWS.values()) * 10:
            shim.arm(Action.DELAY, Call.READ | Call.ANNOUNCE, lasting=True)
            draw(store)
            counts.append(shim.fired())
    # Twenty times a second, a handle looks at LMDB's own header in case a writer could not reach the index.
    assert max(min(counts[kind :: len(DRAWS)]) for kind in range(len(DRAWS))) == 0


def fill_with_many_segments(path, count):
    with replaydb.open(path, capacity=count, memory="1MiB") as store:
        for first in range(0, count, 1000):
            store.extend(key=np.arange(first, first + 1000), obs=np.zeros((1000, 60), np.float32))


def hit_rate(store, draws=100):
    """Mostly that of the present cache, since the draws that warm it are few."""
    for _ in range(draws):
        store.sample(500)
    return store.stats()["cache_hit_rate"]


def test_processes_map_the_same_sections_within_their_budget(path):
    fill_with_states(path, 1, 400_000)

    def sections(seed):
        with replaydb.open(path, mode="r", memory="32MiB") as store:
            for number in range(300):
                store.sample(256, seed=1000 * seed + number)
            return {
                (offset + at) // 4096 for _, size, offset in mappings(path / "data.mdb") for at in range(0, size, 4096)
            }

    first, second = (Child(sections, seed).result() for seed in (1, 2))
    assert first == second
    assert 16 * MIB < 4096 * len(first) <= 32 * MIB < (path / "data.mdb").stat().st_size / 2


def test_rehearsed_phases_share_the_largest_budget(path):
    frames = np.random.default_rng(0).integers(0, 256, (1500, 64, 64, 3), np.uint8)
    with replaydb.open(path, capacity=10_000, memory="16MiB") as live:
        phases = {}
        for phase in map(str, range(6)):
            live.extend(obs=frames, index=np.arange(1500))
            live.checkpoint(phase)
            live.clear()
            phases[phase] = (replaydb.open(path, mode="r", checkpoint=phase, memory="48MiB"), 1)
        mixed = replaydb.mix(phases)
        for _ in range(100):
            batch = mixed.sample(64)
            assert np.array_equal(batch["obs"], frames[batch["index"]])
        assert 16 * MIB < mapped_bytes(path) <= 48 * MIB
        for store, _ in phases.values():
            store.close()
        assert mapped_bytes(path) == 0


def test_many_writers_leave_their_process_a_cache(path):
    fill_with_states(path, 1, 100_000)
    with contextlib.ExitStack() as stack:
        learner, *actors = (stack.enter_context(replaydb.open(path, shared=True)) for _ in range(9))
        for actor in actors:
            actor.extend(dict(learner[:10]))
            actor.flush()
        assert hit_rate(learner) > 0.9


@pytest.mark.parametrize("small", ["a checkpoint", "the live store after a compaction"])
def test_an_idle_handle_on_newer_steps_leaves_room_for_another(path, small):
    frames = np.random.default_rng(0).integers(0, 256, (500, 64, 64, 3), np.uint8)
    with replaydb.open(path, capacity=10_000) as store:
        store.extend(obs=frames)
        store.checkpoint("small")
        store.clear()
        for _ in range(8):
            store.extend(obs=frames)
    with replaydb.open(path, mode="r", memory="32MiB") as idle:
        assert hit_rate(idle) < 0.9
        if small != "a checkpoint":
            with replaydb.open(path, memory="32MiB") as store:
                store.restore("small")
            replaydb.compact(path)
        checkpoint = "small" if small == "a checkpoint" else None
        with replaydb.open(path, mode="r", checkpoint=checkpoint, memory="32MiB") as active:
            assert hit_rate(active) > 0.9


def test_a_large_budget_takes_no_more_address_space_than_the_store_needs(path):
    fill_with_states(path, 1, 100_000)
    limit_address_space(200 * MIB)
    with replaydb.open(path, mode="r", memory="1400MiB", threads=1) as store:
        assert hit_rate(store) > 0.9
        assert np.ones(64 * MIB, np.uint8).all()


def test_pages_that_the_kernel_took_back_are_not_faulted_in_one_at_a_time(path):
    require_disk(path)
    fill_with_states(path, 64, 1_000_000)
    with replaydb.open(path, mode="r", memory="1GiB", threads=1) as store:
        for _ in range(300):
            expected = store.sample(2000, seed=1)
        assert mapped_bytes(path) > 200e6
        for start, size, _ in mappings(path / "data.mdb"):
            assert ctypes.CDLL(None).madvise(ctypes.c_void_p(start), ctypes.c_size_t(size), mmap.MADV_DONTNEED) == 0
        drop_page_cache(path)
        before = resource.getrusage(resource.RUSAGE_THREAD)
        assert_same_batch(store.sample(2000, seed=1), expected)
        after = resource.getrusage(resource.RUSAGE_THREAD)
    assert after.ru_inblock - before.ru_inblock > 1000 * 8, "the draw was not cold"
    assert after.ru_majflt - before.ru_majflt < 10


@pytest.mark.parametrize("obstacle", ["direct_io", "address space"])
def test_what_cannot_be_mapped_is_read(path, obstacle):
    fill_with_states(path, 1, 400_000)
    with replaydb.open(path, mode="r") as store:
        expected = store.sample(500, seed=1)
    with contextlib.ExitStack() as stack:
        if obstacle == "direct_io":
            mounts.hide_mounts()
            path = stack.enter_context(mounts.fuse_view(path.parent, "view", "-o", "direct_io")) / path.name
        store = stack.enter_context(replaydb.open(path, mode="r", threads=1))
        store.sample(1)
        if obstacle == "address space":
            limit_address_space(3 * MIB)
        warm(store)
        assert_same_batch(store.sample(500, seed=1), expected)
        assert mapped_bytes(path) < 12 * MIB
        if obstacle == "address space":
            limit_address_space(1024 * MIB)
            assert hit_rate(store, 1000) > 0.8


def damage(path, random):
    """Overwrites some pages of the store's files, and then truncates the files."""
    for name in random.choices(["data.mdb", "replaydb.index"], [3, 1], k=random.randrange(20)):
        with open(path / name, "r+b", buffering=0) as file, contextlib.suppress(OSError):  # The disk may be full.
            file.seek(random.randrange((path / name).stat().st_size))
            file.write(random.randbytes(random.choice([1, 100, 20_000])))
        time.sleep(random.random() / 1000)
    for name in random.sample(["data.mdb", "replaydb.index"], 2):
        os.truncate(path / name, random.choice([0, random.randrange((path / name).stat().st_size // 2)]))
        time.sleep(random.random() / 200)


def draw_through_damage(path, store, random):
    """Returns how many mappings of the data file met a fault."""
    warm(store)
    before = len(mappings(path / "data.mdb"))
    saboteur = Child(damage, path, random)
    draws = itertools.cycle(
        [lambda: steps.check(store.sample(200)), lambda: steps.check_windows(store.sample_sequences(20, 9))]
    )
    while saboteur.is_running():
        with contextlib.suppress(replaydb.CorruptError):
            next(draws)()
    saboteur.result()
    with pytest.raises(replaydb.CorruptError, match=re.escape(str(path))):
        store.sample(2000)
    return before - len(mappings(path / "data.mdb"))


@pytest.mark.parametrize("where", ["plain", "later handler", "DataLoader", "full btrfs"])
def test_damage_to_mapped_pages_gives_no_signal_and_no_wrong_step(path, scratch, where):
    fill(pristine := scratch / "pristine", count=3000)
    if where == "full btrfs":
        mounts.mount_small_disk(path.parent, "btrfs")

    def play(number):
        random = effort.seeded(where, number)
        shutil.rmtree(path, ignore_errors=True)
        (path.parent / "ballast").unlink(missing_ok=True)
        shutil.copytree(pristine, path)
        if where == "full btrfs":
            use_up(path.parent)
        with replaydb.open(path, mode="r", threads=random.choice([1, 3])) as store:
            if where == "later handler":
                warm(store)
                faulthandler.disable()
                faulthandler.enable()
                time.sleep(0.02)
            return draw_through_damage(path, store, random)

    rounds = effort.rounds(*((4, 30) if where == "full btrfs" else (15, 500)))
    if where == "DataLoader":
        from torch.utils.data import DataLoader

        faults = list(DataLoader(range(rounds), batch_size=None, collate_fn=play, num_workers=1))
    else:
        faults = [play(number) for number in range(rounds)]
    assert sum(faults) > 0
    effort.counts["mapped files overwritten and truncated during draws"] += rounds


def test_damage_to_an_index_that_is_searched_in_place_changes_no_batch(path):
    fill_with_many_segments(path, 400_000)
    index = path / "replaydb.index"
    sound = index.read_bytes()
    for number in range(effort.rounds(5, 100)):
        random = effort.seeded("index", number)
        index.write_bytes(sound)
        with replaydb.open(path, mode="r", memory="2MiB") as store:
            expected = store.sample(500, seed=number)
            with open(index, "r+b", buffering=0) as file:
                for _ in range(20):
                    file.seek(random.randrange(len(sound)))
                    file.write(random.randbytes(random.choice([1, 100, 5000])))
                assert_same_batch(store.sample(500, seed=number), expected)
                file.truncate(random.randrange(len(sound) // 4))
            assert_same_batch(store.sample(500, seed=number), expected)


def test_a_fault_in_the_programs_own_mapping_still_reaches_faulthandler_and_ends_it(path, scratch):
    fill(path)

    def fault():
        with replaydb.open(path, mode="r") as store, open(scratch / "own", "w+b") as own:
            warm(store)
            faulthandler.disable()
            faulthandler.enable(os.open(scratch / "report", os.O_WRONLY | os.O_CREAT))
            time.sleep(0.02)
            warm(store)
            own.truncate(4096)
            pages = mmap.mmap(own.fileno(), 4096)
            own.truncate(0)
            return pages[0]

    assert Child(fault).join() == -signal.SIGBUS
    assert (scratch / "report").read_text().count("Fatal Python error: Bus error") == 1
