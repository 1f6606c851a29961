"""Real clusters on one machine, in namespaces from which nothing can reach a network or outlive the test."""

import functools
import importlib.util
import os
import re
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import pytest

_INSIDE = "BAYES_UCBDQN_TEST_IS_ISOLATED"
_UNSHARE = ["unshare", "--fork", "--kill-child", "--pid", "--mount-proc", "--mount", "--net", "--uts"]
_HOST = "testnode"
_LIMIT_SECONDS = 600


def isolated(modules=(), programs=()):
    """Runs the test in a second pytest, inside the namespaces. The test takes `request` alone."""

    def decorate(test):
        @functools.wraps(test)
        def run(request):
            if os.environ.get(_INSIDE):
                _set_up_loopback()
                return test(request)
            missing = [name for name in modules if not importlib.util.find_spec(name)]
            missing += [name for name in ("unshare", "ip", *programs) if not shutil.which(name)]
            if missing:
                pytest.skip(f"needs {', '.join(missing)}")
            if subprocess.run([*_UNSHARE, "true"], capture_output=True).returncode:
                pytest.skip("needs the right to create namespaces, which root has")
            pytest_again = [sys.executable, "-m", "pytest", "-m", "slow", f"--basetemp={Path.cwd()}/inner"]
            # A shell is process 1, because that has to reap orphans.
            inner = subprocess.run(
                [*_UNSHARE, "bash", "-c", '"$@"; exit', "init", *pytest_again, request.node.nodeid],
                cwd=request.config.rootpath,
                env=os.environ | {_INSIDE: "1"},
                capture_output=True,
                text=True,
                timeout=_LIMIT_SECONDS,
            )
            assert inner.returncode == 0 and "1 passed" in inner.stdout, inner.stdout + inner.stderr

        return run

    return decorate


def _set_up_loopback():
    assert [name for _, name in socket.if_nameindex() if _is_up(name)] == [], "the network is not our own"
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    # The resolver that Slurm calls finds nothing on a host whose only address is 127.0.0.1.
    subprocess.run(["ip", "address", "add", "127.0.0.2/8", "dev", "lo"], check=True)
    socket.sethostname(_HOST)
    lookups = re.sub(r"(?m)^hosts:.*", "hosts: files", Path("/etc/nsswitch.conf").read_text())
    for name, text in {"hosts": f"127.0.0.1 localhost {_HOST}\n", "nsswitch.conf": lookups}.items():
        Path(name).write_text(text)
        if Path("/etc", name).stat().st_nlink == 0:  # Linux mounts nothing over a mount of a deleted file
            subprocess.run(["umount", f"/etc/{name}"], check=True)
        subprocess.run(["mount", "--bind", name, f"/etc/{name}"], check=True)


def _is_up(spec):
    return bool(subprocess.check_output(["ip", "link", "show", spec, "up"]).strip())


@contextmanager
def ray_cluster(nodes):
    """A head without cores, and `nodes` nodes with one each."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as home:  # short, for Ray's sockets
        # With this file Ray does not ask cloud providers' metadata services where it runs.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}\n")
        variables = {
            "HOME": home,
            "RAY_TMPDIR": home,
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:8099/",
        }
        with mock.patch.dict(os.environ, variables):
            from ray.cluster_utils import Cluster

            common = {"node_ip_address": "127.0.0.1", "object_store_memory": 10**8}
            cluster = Cluster()
            try:
                cluster.add_node(num_cpus=0, include_dashboard=False, **common)
                os.environ["RAY_ADDRESS"] = cluster.address
                yield cluster, [cluster.add_node(num_cpus=1, **common) for _ in range(nodes)]
            finally:
                cluster.shutdown()


@contextmanager
def slurm_cluster():
    """One node, with a second partition that may pre-empt the first. Its daemons end with the namespace."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as name:
        home = Path(name)
        home.chmod(0o755)  # munge insists
        settings = {
            "ClusterName": "studies",
            "SlurmUser": "root",
            "SlurmctldHost": f"{_HOST}(127.0.0.1)",
            "AuthInfo": f"socket={home}/socket,cred_expire=10",  # also how long a requeued job waits
            "ProctrackType": "proctrack/linuxproc",
            "SelectType": "select/cons_tres",
            "SelectTypeParameters": "CR_CPU_Memory",
            "SchedulerParameters": "sched_interval=2",
            "SlurmdParameters": "config_overrides",
            "MailProg": shutil.which("true"),
            "StateSaveLocation": home,
            "SlurmdSpoolDir": home,
            "SlurmctldPidFile": home / "controller.pid",
            "SlurmdPidFile": home / "node.pid",
            "NodeName": f"{_HOST} NodeAddr=127.0.0.1 CPUs=4 RealMemory=8000",
            "PreemptType": "preempt/partition_prio",
            "PreemptMode": "REQUEUE",
            "PartitionName": "main Nodes=ALL Default=YES GraceTime=120",
        }
        lines = [*settings.items(), ("PartitionName", "urgent Nodes=ALL PriorityTier=2")]
        (home / "slurm.conf").write_text("".join(f"{key}={value}\n" for key, value in lines))
        with mock.patch.dict(os.environ, SLURM_CONF=str(home / "slurm.conf")):
            subprocess.run(["mungekey", "--create", f"--keyfile={home}/key"], check=True)
            files = [f"--{kind}-file={home}/{kind}" for kind in ("key", "pid", "seed", "log")]
            for daemon in (["munged", f"--socket={home}/socket", *files], ["slurmctld"], ["slurmd"]):
                subprocess.run(daemon, check=True)
            deadline = time.monotonic() + 60
            while subprocess.run(["sinfo", "-ho", "%T"], capture_output=True).stdout.strip() != b"idle":
                assert time.monotonic() < deadline, "Slurm did not start"
                time.sleep(0.5)
            yield
