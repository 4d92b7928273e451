"""The leader of a `Session`'s processes, which clears up after them even if the caller was killed.

The driver cannot be trusted to: Ray ends it on the spot if a thread calls Ray while it shuts down.
"""

import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress

SECONDS_TO_SHUT_DOWN = 30
DRIVER_KILLED = 128 + signal.SIGKILL  # the keeper's exit status in that case, as a shell would give it


def kill_descendants(leader: int) -> None:
    """Kill what the leader of a POSIX session started, orphans too.

    Ray gives its node a second to end the workers, and then kills the node. Each worker has a process group
    of its own, so one that hangs on its way out would stay for ever. It does remain in the session.
    """
    import psutil  # which a run without Ray need not load

    for pid in set(psutil.pids()) - {leader}:
        with suppress(ProcessLookupError, PermissionError):
            if os.getsid(pid) == leader:
                os.kill(pid, signal.SIGKILL)


def main(connection: int, scratch: str) -> int:
    caller = os.getppid()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    try:
        command = [sys.executable, "-P", "-m", "graphmill.deploy.ray_driver", str(connection)]
        driver = subprocess.Popen(command, pass_fds=[connection])
        os.close(connection)  # so that the caller sees the driver go
        while driver.poll() is None and os.getppid() == caller:
            time.sleep(0.05)
        with suppress(subprocess.TimeoutExpired):
            driver.wait(SECONDS_TO_SHUT_DOWN)
    finally:
        kill_descendants(os.getpid())
        shutil.rmtree(scratch, ignore_errors=True)
    return DRIVER_KILLED if driver.returncode == -signal.SIGKILL else 0


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1]), sys.argv[2]))
