"""Writes a store's episodes as a Minari dataset."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np

import replaydb
from replaydb.convert import _names as names
from replaydb.convert import _spaces
from replaydb.convert._job import Job, load, staged
from replaydb.convert._names import ACTION, DONE, NEXT_OBS, OBS, REWARD, TERMINATED, TRUNCATED, Arrays, Name, show
from replaydb.errors import EmptyError, SchemaError

_STEP_FIELDS = (OBS, NEXT_OBS, ACTION, REWARD, TERMINATED, TRUNCATED, DONE)


def run(store: replaydb.Store, dataset_id: str, job: Job, *, env_id: str | None) -> dict[str, Any]:
    minari = load("minari")
    namespace = _namespace(dataset_id)
    if not len(store):
        raise EmptyError(f"{store.path} has no steps to export")
    stored = _choose_fields(store, job)
    env_spec, spaces = (None, _spaces.infer(store, stored)) if env_id is None else _spaces.of_env(env_id)
    destination = load("minari.storage").get_dataset_path(dataset_id)
    counts: Counter[str] = Counter()
    lossless = {} if _always_writes_jpeg() else {"jpeg_encoding": False}
    with staged(destination) as path:
        path.mkdir()
        storage = load("minari.dataset.minari_storage").MinariStorage.new(
            path / "data", spaces[OBS], spaces[ACTION], env_spec, "hdf5", **lossless
        )
        storage.update_metadata({"dataset_id": dataset_id, "minari_version": minari.__version__})
        storage.update_episodes(_episodes(store, stored, spaces, counts, job))
    namespaces = load("minari.namespace")
    if namespace is not None and namespace not in namespaces.list_local_namespaces():
        namespaces.create_namespace(namespace)
    if counts["unfinished"]:
        job.note(f"marked {counts['unfinished']:,} episodes without an end flag as truncated")
    return {
        "format": "minari",
        "dataset": dataset_id,
        "path": str(destination),
        "steps": counts["steps"],
        "episodes": counts["episodes"],
        "notes": list(job.notes),
    }


def _always_writes_jpeg() -> bool:
    """The last Minari for Python 3.10 takes any array of bytes for a picture, and has no option against that."""
    return bool(load("minari").__version__ == "0.5.3")


def _namespace(dataset_id: str) -> str | None:
    try:
        return load("minari.dataset.minari_dataset").parse_dataset_id(dataset_id)[0]  # type: ignore[no-any-return]
    except (ValueError, TypeError):
        raise ValueError(f"a Minari dataset's id looks like 'pong/random-v0', got {dataset_id!r}") from None


def _choose_fields(store: replaydb.Store, job: Job) -> dict[Name, Name]:
    """Maps each name in the dataset to the store's."""
    found = {name: name for name in names.flatten(store[:1])}
    stored = names.standardise(job.naming.edit(found))
    job.naming.check_all_used(found)
    for name in [name for name in stored if names.under(name, NEXT_OBS) and (*OBS, *name[1:]) not in stored]:
        del stored[name]  # Minari has no place for a successor alone
    names.require(stored, OBS, ACTION, REWARD, *(names.successor(name) for name in stored if names.under(name, OBS)))
    for name, source in stored.items():
        field = store.fields[names.dotted(source)]
        shape: Any = field.shape
        if field.optional or None in shape:
            problem = "Minari has no optional or variable-length fields"
        elif field.dtype == np.uint8 and shape and _always_writes_jpeg():
            problem = "Minari 0.5.3 would store it as JPEG, with loss (0.5.4, which needs Python 3.11, does not)"
        elif field.dtype.kind == "U":
            problem = "text is not exported to Minari"
        elif name[:1] in (REWARD, TERMINATED, TRUNCATED, DONE) and (len(name) > 1 or shape not in ((), (1,))):
            problem = "Minari takes one reward and one end flag per step"
        elif any("/" in part or "\0" in part or part in ("", ".") for part in name):
            problem = "HDF5 cannot have that name"
        else:
            continue
        raise SchemaError(f"cannot export {show(source)!r}: {problem}; use --drop or --rename")
    return stored


def _episodes(
    store: replaydb.Store, stored: dict[Name, Name], spaces: Arrays, counts: Counter[str], job: Job
) -> Iterator[Any]:
    buffer = load("minari.data_collector").EpisodeBuffer
    job.progress.total = total = len(store)
    for episode in store.episodes():
        leaves = names.flatten(episode.read(fields=[names.dotted(name) for name in stored.values()]))
        steps = {name: leaves[source] for name, source in stored.items()}
        length = len(steps[REWARD])
        done, terminated, truncated = (
            steps[name].reshape(-1) != 0 if name in steps else np.zeros(length, bool)
            for name in (DONE, TERMINATED, TRUNCATED)
        )
        if TERMINATED not in steps:
            terminated = done & ~truncated
        counts.update(steps=length, episodes=1, unfinished=int(not (done | terminated | truncated)[-1]))
        truncated[-1] |= not terminated[-1]
        steps = _join_successors(steps)
        extras = {name: values for name, values in steps.items() if name[:1] not in _STEP_FIELDS}
        infos = names.nest(extras)
        yield buffer(
            observations=_spaces.fit(steps, OBS, spaces[OBS]),
            actions=_spaces.fit(steps, ACTION, spaces[ACTION]),
            rewards=steps[REWARD].reshape(-1),
            terminations=terminated,
            truncations=truncated,
            infos=infos["infos"] if infos.keys() == {"infos"} and isinstance(infos["infos"], dict) else infos,
        )
        job.progress.advance(length)
        if counts["steps"] >= total:  # beside a running trainer, there is always another episode
            return


def _join_successors(steps: Arrays) -> Arrays:
    """`X` and `next_X` become one array with a row more."""
    joined = dict(steps)
    for name, values in steps.items():
        if name in joined and name[:1] != ACTION and (following := joined.pop(names.successor(name), None)) is not None:
            joined[name] = np.concatenate([values, following[-1:]])
    return joined
