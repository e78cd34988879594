"""A user who is not root, on a minimal Debian that has no compiler, no network, no LMDB and no picture libraries."""

import subprocess

from environments import AS_ROOT, minimal_root

NOBODY = 65534
_PREMISES = 'test "$(id -u)" != 0\ntest -z "$(command -v cc c++ gcc)"\n'


def run_as_nobody(script, home, visible=(), **variables):
    """Returns what the script printed. Of this machine it sees `home`, which it may change, and the `visible` paths."""
    root = minimal_root()
    mounts = ["--proc", "/proc", "--dev", "/dev", "--perms", "1777", "--tmpfs", "/tmp"]
    for name in ("bin", "etc", "lib", "lib64", "usr"):
        mounts += ["--ro-bind", root / name, f"/{name}"]
    for path in [*visible, home]:
        mounts += ["--dir", path.parent, "--bind" if path == home else "--ro-bind", path, path]
    sandbox = ["bwrap", *mounts, "--unshare-net", "--chdir", home, "--cap-add", "ALL"]
    user = ["/usr/bin/setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups", "--inh-caps=-all"]
    variables = {"HOME": home, "PATH": "/usr/bin", **variables}
    shell = ["env", "-i", *(f"{name}={value}" for name, value in variables.items()), "bash", "-ec", _PREMISES + script]
    owner = home.stat()
    subprocess.run([*AS_ROOT, "chown", "-R", f"{NOBODY}:{NOBODY}", home], check=True)
    try:
        return subprocess.check_output([*AS_ROOT, *sandbox, *user, *shell], text=True)
    finally:
        subprocess.run([*AS_ROOT, "chown", "-R", f"{owner.st_uid}:{owner.st_gid}", home], check=True)
