"""A Ray cluster of several nodes on this machine that cannot reach past loopback.

By default Ray finds its address by opening a socket towards a public one. Even with usage statistics off, it asks the
cloud's metadata service where it runs and posts one report. The settings below stop all of that, and a network
namespace with nothing but `lo` enforces it.
"""

import contextlib
import inspect
import os
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

DISK = "$NODE_DISK"  # on each node, a directory that stands for its own disk

# A worker can hang in Ray's exit handler. In a PID namespace, it ends with the command.
_OWN_PROCESSES = ["--pid", "--fork", "--kill-child", "--mount-proc"]
_NAMESPACE = ["unshare", "--net", "--mount", *_OWN_PROCESSES, *(["--map-root-user"] if os.geteuid() else [])]
_SETTINGS = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on Linux too, this makes 127.0.0.1 the node's address
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "",  # or it reports that it will not report
    "RAY_AUTH_MODE": "disabled",
    "RAY_enable_metrics_collection": "0",
    "RAY_task_events_report_interval_ms": "0",
    "RAY_memory_monitor_refresh_ms": "0",
    "OMP_NUM_THREADS": "1",
}


def _in_namespace(command):
    """With an empty resolv.conf, name lookups go to 127.0.0.1."""
    hide_resolver = "{ [ ! -e /etc/resolv.conf ] || mount --bind /dev/null /etc/resolv.conf; }"
    script = f'PATH="$PATH:/usr/sbin:/sbin" ip link set lo up && {hide_resolver} && "$@"; exit $?'
    return [*_NAMESPACE, "sh", "-c", script, "sh", *map(str, command)]


def can_isolate():
    """It takes iproute2, and root or unprivileged user namespaces."""
    return bool(shutil.which("unshare")) and not subprocess.run(_in_namespace(["true"]), capture_output=True).returncode


def is_isolated():
    return [name for _, name in socket.if_nameindex()] == ["lo"] and os.environ.items() >= _SETTINGS.items()


def run_isolated(command, **options):
    """Runs a command that may use `LocalCluster`. No process outlives it."""
    with tempfile.TemporaryDirectory(prefix="ray-", dir="/tmp") as home:  # short, for the paths of Ray's sockets
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")  # with it, Ray does not ask which cloud this is
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("RAY_")}
        environment = {**inherited, **_SETTINGS, "HOME": home, "RAY_TMPDIR": home}
        return subprocess.run(_in_namespace(command), env=environment, **options)


class LocalCluster:
    """A node per name, each with a disk under `root`, and a custom resource of its name. The first is the driver's."""

    def __init__(self, root, names):
        if not is_isolated():
            raise RuntimeError("a local Ray cluster must be started through run_isolated")
        self.root = Path(root)
        self._names = names
        self.start()

    def start(self):
        import ray
        from ray.cluster_utils import Cluster

        has_tokens = "enable_token_auth" in inspect.signature(Cluster).parameters  # the oldest Ray has none
        self._cluster = Cluster(enable_token_auth=False) if has_tokens else Cluster()
        self.nodes = {}
        self.add_node(self._names[0])
        os.environ["RAY_ADDRESS"] = self._cluster.address
        ray.init(log_to_driver=False, logging_level="ERROR")  # now, since the oldest Ray joins any node of its address
        for name in self._names[1:]:
            self.add_node(name)

    def add_node(self, name):
        """A node of the same name has the same disk, and another id."""
        self.nodes[name] = self._cluster.add_node(
            node_ip_address="127.0.0.1",
            include_dashboard=False,
            include_log_monitor=False,
            no_monitor=True,
            num_cpus=2,
            resources={name: 100, "TPU": 0},  # Ray asks the metadata service about any TPU that it finds
            object_store_memory=300 << 20,
            env_vars={DISK[1:]: str(self.root / name)},
        )

    def remove_node(self, name):
        self._cluster.remove_node(self.nodes.pop(name), allow_graceful=True)

    def stop(self):
        import ray

        ray.shutdown()
        for node in [*self._cluster.worker_nodes, self._cluster.head_node]:
            with contextlib.suppress(ProcessLookupError):
                self._cluster.remove_node(node, allow_graceful=False)
        self._cluster.shutdown()
