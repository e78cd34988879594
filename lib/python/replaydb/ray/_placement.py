"""Finds the nodes that hold the shards, and chooses nodes for new ones."""

from __future__ import annotations

from collections import Counter
from typing import Any, NamedTuple

import ray
from ray import exceptions
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from replaydb.errors import FormatError
from replaydb.ray import _directory
from replaydb.ray._directory import Contents, Manifest
from replaydb.ray._shards import ShardError, fetch


class Node(NamedTuple):
    id: str
    address: str
    contents: Contents


def on_node(node_id: str) -> dict[str, Any]:
    """Options for a task or actor. It takes no CPU slot, so a busy cluster cannot keep it from starting."""
    return {"num_cpus": 0, "scheduling_strategy": NodeAffinitySchedulingStrategy(node_id, soft=False)}


_inspect = ray.remote(_directory.inspect)


def inspect_nodes(path: str, resource: str | None, timeout: float, *, strict: bool) -> list[Node]:
    """What each eligible node has at `path`. Unless `strict`, nodes that fail to answer are left out."""
    known: list[Any] = ray.nodes()  # type: ignore[no-untyped-call]
    nodes = [node for node in known if node["Alive"] and (not resource or resource in node["Resources"])]
    if strict and not nodes:
        raise ValueError(f"no node of the cluster has the resource {resource!r}")
    asked = {_inspect.options(**on_node(node["NodeID"])).remote(path): node for node in nodes}
    ready, _ = ray.wait(list(asked), num_returns=len(asked), timeout=timeout)
    found = []
    for reference, node in asked.items():
        address = node["NodeManagerAddress"]
        try:
            if reference not in ready:
                raise ShardError(f"the node {address} did not answer within {timeout:g} s")
            found.append(Node(node["NodeID"], address, fetch(reference, f"on the node {address}: ")))
        except (ShardError, ValueError, exceptions.RayError):
            if strict:
                raise
    return found


def manifest_of(nodes: list[Node], path: str) -> Manifest | None:
    manifests = [manifest for node in nodes for manifest in node.contents.manifests.values()]
    if len({(manifest.store_id, manifest.shards) for manifest in manifests}) > 1:
        owners = sorted(
            {
                f"{manifest.store_id} on {node.address}"
                for node in nodes
                for manifest in node.contents.manifests.values()
            }
        )
        raise FormatError(f"the nodes hold shards of different stores at {path}: {', '.join(owners)}; move one away")
    return max(manifests, key=lambda manifest: manifest.complete, default=None)


def holders(nodes: list[Node], index: int, store_id: str) -> list[Node]:
    """The nodes that have the shard. There are several if nodes share a disk."""
    found = [node for node in nodes if getattr(node.contents.manifests.get(index), "store_id", None) == store_id]
    if len({node.contents.identity for node in found}) > 1:
        addresses = " and ".join(node.address for node in found)
        raise FormatError(f"there are copies of shard {index} on {addresses}; remove the outdated one")
    return found


def least_used(nodes: list[Node], used: Counter[str]) -> Node:
    node = min(nodes, key=lambda node: (used[node.id], node.address, node.id))
    used[node.id] += 1
    return node
