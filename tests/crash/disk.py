"""Rebuilds from the shim's log what a disk may hold after a power loss.

The model is the weakest that POSIX allows. Syncing a file covers its bytes and size, and syncing a folder the
names in it. Of everything else any part may be missing, down to single sectors, whatever came later. What a
failed sync should have covered never reaches the disk for sure, as on Linux.
"""

import os
import struct
from dataclasses import dataclass
from pathlib import Path

from crash.shim import Event

SECTOR = 512
_HEADER = struct.Struct("IIQQ")


@dataclass
class _Change:
    node: int  # the file or folder whose sync makes it durable
    event: Event
    offset: int = 0
    data: bytes = b""
    names: tuple = ()  # (folder, name, node or None), all or nothing
    durable: bool = False


class Disk:
    """Must be created before the first logged call. The files under `root` at that moment count as durable."""

    def __init__(self, root, log):
        self._root, self._log = Path(root), log
        self._start = []  # by node: a file's bytes, or a folder's {name: node}
        self._inodes = {}
        self._scan(self._root)
        log.write_bytes(b"")

    def _scan(self, path):
        node = self._inodes[path.stat().st_ino] = len(self._start)
        self._start.append(None)
        self._start[node] = {p.name: self._scan(p) for p in path.iterdir()} if path.is_dir() else path.read_bytes()
        return node

    def position(self):
        return self._log.stat().st_size

    def _records(self, end):
        log, position = self._log.read_bytes(), 0
        while position < end:
            event, size, inode, offset = _HEADER.unpack_from(log, position)
            position += _HEADER.size + size
            yield position, Event(event), inode, offset, log[position - size : position]

    def moments(self):
        """The positions at which the power can fail."""
        return [record[0] for record in self._records(self.position())]

    def _copy_of_start(self):
        return [dict(node) if isinstance(node, dict) else bytearray(node) for node in self._start]

    def _changes(self, end, honour_syncs):
        nodes, inodes, changes, waiting = self._copy_of_start(), dict(self._inodes), [], {}
        for _, event, inode, offset, payload in self._records(end):
            if event in (Event.SYNCED, Event.SYNCED_WRITE):
                pending = waiting.get(inodes[inode], [])
                for _ in range(len(pending) if event == Event.SYNCED else 1):
                    pending.pop().durable = honour_syncs
            elif event == Event.SYNC_FAILED:
                waiting[inodes[inode]] = [c for c in waiting.get(inodes[inode], []) if c.event != Event.WROTE]
            else:
                if event in (Event.WROTE, Event.TRUNCATED, Event.GREW):
                    change = _Change(inodes[inode], event, offset, payload)
                else:
                    change = self._change_of_names(nodes, inodes, event, inode, payload)
                    _apply(nodes, change)
                changes.append(change)
                waiting.setdefault(change.node, []).append(change)
        return changes, [{} if isinstance(node, dict) else bytearray() for node in nodes[len(self._start) :]]

    def _change_of_names(self, nodes, inodes, event, inode, payload):
        def locate(path):
            *folders, name = Path(os.fsdecode(path)).relative_to(self._root).parts
            folder = 0
            for part in folders:
                folder = nodes[folder][part]
            return folder, name

        source, _, target = payload.rpartition(b"\0")
        names, node = [], None
        if event in (Event.CREATED, Event.MADE_FOLDER):
            node = inodes[inode] = len(nodes)
            nodes.append({} if event == Event.MADE_FOLDER else bytearray())
        elif event != Event.REMOVED:
            folder, name = locate(source)
            node = nodes[folder][name]
            if event == Event.RENAMED:
                names.append((folder, name, None))
        folder, name = locate(target)
        return _Change(folder, event, names=(*names, (folder, name, node)))

    def lose_power(self, target, moment, rng, survival, honour_syncs=True):
        """Writes the disk to `target`. Each change that was not synced arrives with the chance `survival`."""
        changes, new_nodes = self._changes(moment, honour_syncs)
        nodes = self._copy_of_start() + new_nodes
        for change in changes:
            if change.durable:
                _apply(nodes, change)
            elif rng.random() < survival:
                torn = change.event == Event.WROTE and rng.random() > survival
                for part in _sectors(change) if torn else [change]:
                    if not torn or rng.random() < 0.5:
                        _apply(nodes, part)
        _write(nodes, 0, target)


def _sectors(change):
    start, end = change.offset, change.offset + len(change.data)
    for sector in range(start // SECTOR * SECTOR, end, SECTOR):
        first = max(sector, start)
        yield _Change(change.node, change.event, first, change.data[first - start : sector + SECTOR - start])


def _apply(nodes, change):
    for folder, name, node in change.names:
        if node is None:
            nodes[folder].pop(name, None)
        else:
            nodes[folder][name] = node
    if not change.names:
        content = nodes[change.node]
        content.extend(bytes(max(0, change.offset - len(content))))
        end = None if change.event == Event.TRUNCATED else change.offset + len(change.data)
        content[change.offset : end] = change.data


def _write(nodes, node, path):
    if isinstance(nodes[node], dict):
        path.mkdir()
        for name, child in nodes[node].items():
            _write(nodes, child, path / name)
    else:
        path.write_bytes(nodes[node])
