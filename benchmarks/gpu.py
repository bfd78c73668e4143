"""The GPU's tests and benchmarks, with no network.

    python benchmarks/gpu.py [DIGITS]

Without DIGITS, it makes up as many images. Each part is stopped at its share of ten minutes.
"""

import argparse
import contextlib
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import generated
import torch

HERE = Path(__file__).parent


def part(title, seconds, *arguments):
    print(f"\n{title}", flush=True)
    start, status = time.perf_counter(), "stopped"
    with contextlib.suppress(subprocess.TimeoutExpired):
        done = subprocess.run([sys.executable, *map(str, arguments)], timeout=seconds)
        status = "failed" if done.returncode else "done"
    print(f"{title}: {status} after {time.perf_counter() - start:.1f} s", flush=True)
    return status == "done"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("digits", type=Path, nargs="?")
    given = parser.parse_args()
    if not torch.cuda.is_available():
        sys.exit("PyTorch finds no GPU here.")
    print(torch.cuda.get_device_name())
    with tempfile.TemporaryDirectory() as scratch:
        data, target = given.digits, "mnist_m"
        if not data:
            data, target = Path(scratch, "data"), "d4"
            generated.images(Path(scratch), 40_000)
            for domain in Path(scratch).glob("d?"):
                (data / domain.name).mkdir(parents=True)
                domain.rename(data / domain.name / "train")
        passed = [part("Tests", 220, "-m", "pytest", "-q", HERE.parent / "tests/test_cuda.py")]
        step = [HERE / "step_speed.py", data, "--target", target, "--steps", 10, "--rounds", 3]
        passed += [
            part("LeNet", 60, *step, "--encoder", "lenet", "--batch-size", 128),
            part(
                "ResNet-18", 100, *step, "--encoder", "resnet18", "--batch-size", 16, "--most", 500
            ),
        ]
        adapt = ["-m", "crma", "adapt", *data.glob("*/train"), "--target", data / target / "train"]
        for flag in ("--graphs", "--no-graphs"):
            run = Path(scratch, flag[2:])
            passed.append(part(f"One target, {flag}", 75, *adapt, flag, "--out", run, "-q"))
            passed.append(part("Its accuracy", 20, "-m", "crma", "evaluate", run, data / target))
    sys.exit(not all(passed))


if __name__ == "__main__":
    main()
