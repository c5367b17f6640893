"""Many roomy agents, forked from one process so that they share the memory of their code.

Each line of standard input starts one, and is JSON: its log file, then its arguments. They all end
with that input.
"""

import gc
import json
import os
import signal
import sys

import poollet.daemons.agent
import poollet.daemons.runtime  # noqa: F401
from benchmarks.roomy_poollet import main


def become_an_agent(log, *arguments):
    os.dup2(os.open(log, os.O_WRONLY | os.O_CREAT | os.O_APPEND), sys.stderr.fileno())
    sys.argv = ["poollet", "run", *arguments]
    main()


def start_agents():
    gc.freeze()
    agents = []
    for line in sys.stdin:
        pid = os.fork()
        if pid == 0:
            become_an_agent(*json.loads(line))
        agents.append(pid)
    for pid in agents:
        os.kill(pid, signal.SIGKILL)
    for pid in agents:
        os.waitpid(pid, 0)


if __name__ == "__main__":
    start_agents()
