"""Running a command, for its time and the peak memory of all its processes."""

import contextlib
import subprocess
import sys
import time

import psutil


def measured(*command, cap=None, **options):
    """Seconds, and GB. Past a `cap` in GB, the command is killed and that is an error."""
    start, peak = time.perf_counter(), 0
    process = psutil.Popen([*map(str, command)], stdout=subprocess.DEVNULL, **options)
    while process.poll() is None:
        with contextlib.suppress(psutil.Error):
            family = [process, *process.children(recursive=True)]
            peak = max(peak, sum(each.memory_info().rss for each in family) / 1e9)
            if cap and peak > cap:
                for each in family:
                    each.kill()
        with contextlib.suppress(psutil.TimeoutExpired, subprocess.TimeoutExpired):
            process.wait(0.2)
    if process.returncode:
        sys.exit(f"{' '.join(map(str, command))} failed at {peak:.1f} GB")
    return time.perf_counter() - start, peak


def crma(*arguments, **options):
    return measured(sys.executable, "-m", "crma", *arguments, **options)
