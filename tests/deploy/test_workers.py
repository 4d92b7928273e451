import ipaddress
import json
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
import pytest
import tensorboardX  # noqa: F401  # its first import sets a variable, which is no doing of Ray's
from graphs import COMMAND, command, communities, train, write_job

import graphmill as gm
from graphmill.deploy import session


def test_a_workers_error_reaches_the_user_as_it_is_and_ray_leaves_nothing_behind():
    environment, children = dict(os.environ), psutil.Process().children(recursive=True)
    with pytest.raises(gm.GraphmillError, match=r"^Training diverged"):
        train(communities(), resources={"workers": 2}, train={"lr": 1e30})
    assert dict(os.environ) == environment
    assert set(psutil.Process().children(recursive=True)) <= set(children)


def test_ray_stays_on_loopback_and_ends_with_a_killed_driver_whose_run_resumes():
    job = write_job(
        communities(), "train: {epochs: 200, patience: 200, checkpoint_seconds: 0}\nresources: {workers: 2}"
    )
    addresses, family = set(), set()
    with subprocess.Popen([*COMMAND, "train", job], stderr=subprocess.DEVNULL) as driver:
        while driver.poll() is None and not list(Path().rglob("checkpoint.safetensors")):
            family |= set(psutil.Process(driver.pid).children(recursive=True))
            addresses |= sockets(family)
            time.sleep(0.1)
        driver.send_signal(signal.SIGSTOP)  # so that it cannot finish meanwhile
        addresses |= sockets(family)
        driver.kill()
    assert len(family) > 4
    assert addresses
    assert all(map(is_loopback, addresses)), addresses
    assert_end(family)

    (record,) = json.loads(command("runs", "list", "--json").stdout)
    assert record["status"] == "interrupted"
    resumed = json.loads(command("runs", "resume", record["run"], "resources.workers=1", "--json").stdout)
    assert np.array_equal([epoch["epoch"] for epoch in resumed["epochs"]], range(1, 201))
    assert resumed["metrics"]["test"]["accuracy"] > 0.9


def test_an_orphan_in_a_process_group_of_its_own_is_killed():
    """Ray's workers are such, once Ray has killed their node."""
    orphan = "subprocess.Popen(['sleep', '90'], process_group=0, stdout=subprocess.DEVNULL)"
    script = [sys.executable, "-c", f"import subprocess; print({orphan}.pid)"]
    with subprocess.Popen(script, stdout=subprocess.PIPE, start_new_session=True) as child:
        process = psutil.Process(int(child.stdout.readline()))
        session._end(child)
    assert_end([process])


def test_a_killed_driver_is_named_and_leaves_no_process_and_no_folder(monkeypatch):
    """The keeper needs no help from the driver or from the caller."""
    monkeypatch.setattr(session, "_end", lambda keeper: None)
    others = set(psutil.Process().children())
    with session.Session(None, lambda event: None) as ray:
        assert ray.call("nodes")
        (keeper,) = set(psutil.Process().children()) - others
        family, scratch = keeper.children(recursive=True), Path(keeper.cmdline()[-1])
        keeper.children()[0].kill()
        with pytest.raises(gm.GraphmillError, match="Its driver was killed"):
            ray.call("nodes")
        keeper.wait(45)
        assert not scratch.exists()
        assert_end(family)


def assert_end(processes):
    deadline = time.monotonic() + 45
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            while process.status() != psutil.STATUS_ZOMBIE:
                assert time.monotonic() < deadline, process
                time.sleep(0.02)


def sockets(processes):
    """Return the addresses that the processes listen on or are connected to."""
    found = set()
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            for socket in process.net_connections():
                if address := socket.laddr if socket.status == psutil.CONN_LISTEN else socket.raddr:
                    found.add(address.ip)
    return found


def is_loopback(address):
    return ipaddress.ip_address(address.removeprefix("::ffff:")).is_loopback
