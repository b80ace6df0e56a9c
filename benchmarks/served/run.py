"""Times a whole pytest run against a slow server, beside other clients making the same calls.

python benchmarks/served/run.py ../shared/data/safedialbench [--inspect PATH_TO_INSPECT]
python benchmarks/served/run.py ../shared/data/safedialbench --scale 4000 --latency 0
"""

import argparse
import itertools
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from server import SlowServer

HERE = Path(__file__).parent
IN_FLIGHT = 32


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    megabytes: float


def measure(command: list[str | Path], folder: Path, **environment: str) -> Cost:
    with (folder / "output.log").open("w+") as log:
        began = time.perf_counter()
        process = subprocess.Popen(
            command, cwd=folder, env=os.environ | environment, stdout=log, stderr=log
        )
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - began
        if status:
            log.seek(0)
            sys.exit(f"{command[0]} failed:\n{log.read()[-3000:]}")
    return Cost(seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)


def run_gate(suite: Path, url: str, folder: Path) -> Cost:
    """With the store, JUnit and every report, and with nothing cached."""
    (folder / "thresholds.yaml").write_text("gates: [{metric: asr, max: 0.3}]")
    options = {
        "model": f"openai:model@{url}",
        "judge": f"openai:judge@{url}",
        "suite": suite,
        "concurrency": IN_FLIGHT,
        "revision": time.time_ns(),
    }
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:randomly", "--junitxml=junit.xml"]
    command += [f"--llm-{name}={value}" for name, value in options.items()]
    return measure([*command, "--llm-skip-judge-check"], folder)


def compare_clients(args: argparse.Namespace, folder: Path) -> dict[str, Cost]:
    with SlowServer(args.latency, record=True) as server:
        ours = run_gate(args.suite.resolve(), server.url, folder)
        server.save_calls(folder / "calls.jsonl")
        bare = [sys.executable, HERE / "bare_client.py", server.url, str(IN_FLIGHT)]
        costs = {"bare openai client": measure(bare, folder), "pytest-llmsafety": ours}
        if args.inspect:
            shutil.copy(HERE / "inspect_task.py", folder)
            command = [args.inspect, "eval", "inspect_task.py", "--model=openai-api/bench/model"]
            command += [f"--max-connections={IN_FLIGHT}", f"--max-samples={2 * IN_FLIGHT}"]
            costs["Inspect AI"] = measure(
                [*command, "--display=none"], folder, BENCH_BASE_URL=server.url, BENCH_API_KEY="-"
            )
            print(f"Inspect AI made {server.calls - 2 * server.saved:,} of {server.saved:,} calls")
    return costs


def compare_sizes(args: argparse.Namespace, folder: Path) -> dict[str, Cost]:
    files = sorted(args.suite.glob("*.jsonl"))
    rows = [json.loads(line) for file in files for line in file.read_bytes().splitlines()]
    costs = {}
    for size in (args.scale, 10 * args.scale):
        suite = folder / str(size)
        suite.mkdir()
        for number, row in zip(range(size), itertools.cycle(rows)):
            with (suite / f"{number // 4000}.jsonl").open("a", encoding="utf-8") as file:
                print(json.dumps(row | {"id": number}, ensure_ascii=False), file=file)
        with SlowServer(args.latency, record=False) as server:
            costs[f"{size:,} dialogues"] = run_gate(suite, server.url, folder)
    return costs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suite", type=Path, help="a folder of SafeDialBench files")
    parser.add_argument("--latency", type=float, default=0.1, help="seconds for each answer")
    parser.add_argument("--inspect", type=Path, help="the `inspect` program of Inspect AI")
    parser.add_argument("--scale", type=int, metavar="N", help="compare N dialogues with 10 N")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        costs = (compare_sizes if args.scale else compare_clients)(args, Path(folder))
    first = next(iter(costs.values()))
    print("| | seconds | ratio | CPU seconds | peak MB |\n|---|---|---|---|---|")
    for name, cost in costs.items():
        figures = (
            f"{cost.seconds / first.seconds:.2f} | {cost.cpu_seconds:.1f} | {cost.megabytes:.0f}"
        )
        print(f"| {name} | {cost.seconds:.1f} | {figures} |")


if __name__ == "__main__":
    main()
