"""Writes a store's episodes as a Minari dataset."""

from __future__ import annotations

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from replaydb.convert import _names as names
from replaydb.convert import _spaces
from replaydb.convert._endings import jumps
from replaydb.convert._job import Job, import_optional, staged
from replaydb.convert._names import ACTION, END_FLAGS, NEXT_OBS, OBS, REWARD, Arrays, Name, show
from replaydb.convert._selection import Rows, Selection, end_flags
from replaydb.errors import SchemaError

_STEP_FIELDS = (OBS, NEXT_OBS, ACTION, REWARD, *END_FLAGS)
_SOURCE_KEYS = ("dataset_id", "observation_space", "action_space")


def run(
    selection: Selection, dataset_id: str, job: Job, *, env_id: str | None, discrete: list[tuple[str, int]]
) -> dict[str, Any]:
    namespace = _namespace(dataset_id)
    destination = import_optional("minari.storage").get_dataset_path(dataset_id)
    with staged(destination) as path:
        _write(selection, path, dataset_id, job, env_id, discrete)
    namespaces = import_optional("minari.namespace")
    if namespace is not None and namespace not in namespaces.list_local_namespaces():
        namespaces.create_namespace(namespace)
    return selection.result("minari", dataset_id, destination, job)


def _write(
    selection: Selection, path: Path, dataset_id: str, job: Job, env_id: str | None, discrete: list[tuple[str, int]]
) -> None:
    stored = _choose_fields(selection, job)
    lacking = selection.lacking(stored.values())
    if needed := [source for name, source in stored.items() if source in lacking and name[:1] in _STEP_FIELDS]:
        raise SchemaError(
            f"cannot export {show(needed[0])!r}: some steps lack it, which Minari allows only in infos; use --drop"
        )
    if lacking:
        job.note(
            f"some steps lack {names.listing(lacking)}, and have zeros or no text; the infos under 'present' say which"
        )
    described, others = _metadata(selection)
    env_spec, spaces = (
        _spaces.of_env(env_id) if env_id else (None, _spaces.infer(selection, stored, described, discrete))
    )
    if env_id or not _spaces.are_recorded(spaces, described):
        described.pop("env_spec", None)
    lossless = {} if _always_writes_jpeg() else {"jpeg_encoding": False}
    path.mkdir()
    storage = import_optional("minari.dataset.minari_storage").MinariStorage.new(
        path / "data", spaces[OBS], spaces[ACTION], env_spec, "hdf5", **lossless
    )
    described = {key: value for key, value in described.items() if key not in _SOURCE_KEYS}
    storage.update_metadata(
        described | others | {"dataset_id": dataset_id, "minari_version": import_optional("minari").__version__}
    )
    storage.update_episodes(_episodes(selection, stored, lacking, spaces, job))


def _always_writes_jpeg() -> bool:
    """The last Minari for Python 3.10 takes any array of bytes for a picture, and cannot be told not to."""
    return bool(import_optional("minari").__version__ == "0.5.3")


def _namespace(dataset_id: str) -> str | None:
    try:
        return import_optional("minari.dataset.minari_dataset").parse_dataset_id(dataset_id)[0]  # type: ignore[no-any-return]
    except (ValueError, TypeError):
        raise ValueError(
            f"a Minari dataset's id looks like 'pong/random-v0', got {dataset_id!r}; --format names another format"
        ) from None


def _metadata(selection: Selection) -> tuple[dict[str, Any], dict[str, Any]]:
    """What an imported Minari dataset said of itself, and the rest of the store's metadata."""
    others = selection.store.metadata
    described = others.pop("minari") if isinstance(others.get("minari"), dict) else {}
    for key in described.keys() & {"author", "author_email"}:
        described[key] = {described[key]} if isinstance(described[key], str) else set(described[key] or ())
    described = {key: value for key, value in described.items() if value is not None}
    return described, {"replaydb": json.dumps(others)} if others else {}


def _choose_fields(selection: Selection, job: Job) -> dict[Name, Name]:
    """Maps each name in the dataset to the store's."""
    stored = selection.standard()
    alone = [name for name in stored if names.under(name, NEXT_OBS) and (*OBS, *name[1:]) not in stored]
    job.leave_out([stored.pop(name) for name in alone], "Minari has no place for a successor alone")
    names.require(stored, OBS, ACTION, REWARD, *(names.successor(name) for name in stored if names.under(name, OBS)))
    for name, source in stored.items():
        field = selection.fields[source]
        shape: Any = field.shape
        if selection.is_ragged(source):
            problem = "Minari has no variable-length fields"
        elif field.dtype == np.uint8 and shape and _always_writes_jpeg():
            problem = "Minari 0.5.3 would store it as JPEG, with loss (0.5.4, which needs Python 3.11, does not)"
        elif name[:1] in (REWARD, *END_FLAGS) and (len(name) > 1 or shape not in ((), (1,))):
            problem = "Minari takes one reward and one end flag per step"
        elif any("/" in part or "\0" in part or part in ("", ".") for part in name):
            problem = "HDF5 cannot have that name"
        else:
            continue
        raise SchemaError(f"cannot export {show(source)!r}: {problem}; use --drop or --rename")
    return stored


def _episodes(
    selection: Selection, stored: dict[Name, Name], lacking: list[Name], spaces: Arrays, job: Job
) -> Iterator[Any]:
    buffer, unfinished = import_optional("minari.data_collector").EpisodeBuffer, 0
    for rows in (
        rows for block in selection.blocks(stored.values(), whole_episodes=True) for rows in block.by_episode()
    ):
        terminated, truncated = end_flags(rows, stored)
        unfinished += not (terminated | truncated)[-1]
        truncated[-1] |= not terminated[-1]
        steps = _with_successors_joined(rows, stored, selection, job)
        extras = {name: values for name, values in steps.items() if name[:1] not in _STEP_FIELDS}
        is_infos = all(name[0] == "infos" and len(name) > 1 for name in extras)
        extras = {
            name[is_infos:]: values.tolist() if values.dtype == object else values for name, values in extras.items()
        }
        marks = {names.as_data(("present", *source), extras): rows.present[source] for source in lacking}
        yield buffer(
            observations=_spaces.fit(steps, OBS, spaces[OBS]),
            actions=_spaces.fit(steps, ACTION, spaces[ACTION]),
            rewards=steps[REWARD].reshape(-1),
            terminations=terminated,
            truncations=truncated,
            infos=names.nest(extras | marks),
        )
        job.progress.advance(len(rows))
    if unfinished:
        job.note(f"marked {unfinished:,} episodes without an end flag as truncated")


def _with_successors_joined(rows: Rows, stored: dict[Name, Name], selection: Selection, job: Job) -> Arrays:
    """Joins `X` and `next_X` into one array with an extra row."""
    steps = {name: rows.values[source] for name, source in stored.items()}
    for name in (name for name in names.twins(steps) if name in steps and name[:1] != ACTION):
        if name[:1] != OBS and selection.fields[stored[name]].inexact:
            continue
        if jumps(steps, None, name).any():
            job.note(
                f"{show(stored[name])!r} is not always its last successor, but Minari keeps only an episode's final one"
            )
        if name[:1] == OBS or steps[name].shape == steps[names.successor(name)].shape:
            steps[name] = np.concatenate([steps[name], steps.pop(names.successor(name))[-1:]])
    return steps
