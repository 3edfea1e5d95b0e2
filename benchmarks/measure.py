"""Run a command in a process of its own, and report its result, time and peak memory."""

import json
import resource
import subprocess
import sys
import time
from collections.abc import Sequence
from typing import Any, NamedTuple


class Measurement(NamedTuple):
    """``result`` is the JSON on the last line that the command printed; ``seconds`` includes starting Python."""

    result: Any
    seconds: float
    peak_megabytes: float


def measure(command: Sequence[object]) -> Measurement:
    # A child starts with its parent's peak memory on record, so this small script stands between the two.
    launch = [sys.executable, "-I", __file__, *map(str, command)]
    output = subprocess.run(launch, stdout=subprocess.PIPE, text=True, check=True).stdout
    *lines, usage = filter(None, output.splitlines())
    return Measurement(json.loads(lines[-1]), *json.loads(usage))


if __name__ == "__main__":
    started = time.perf_counter()
    subprocess.run(sys.argv[1:], check=True)
    units_per_megabyte = 2**20 if sys.platform == "darwin" else 2**10
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / units_per_megabyte
    print("\n" + json.dumps([time.perf_counter() - started, peak]), end="")
