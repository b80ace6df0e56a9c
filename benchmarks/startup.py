"""What the plugin adds to a pytest run that does not use it: python benchmarks/startup.py"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

PAIRS = 40


def milliseconds(folder: str, *arguments: str) -> float:
    # Without other plugins, whose start-up would only add noise.
    environment = os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    command = [sys.executable, "-m", "pytest", "-q", *arguments]
    began = time.perf_counter()
    subprocess.run(command, cwd=folder, env=environment, check=True, capture_output=True)
    return (time.perf_counter() - began) * 1000


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "test_one.py").write_text("def test_one(): pass")
        pairs = [
            (milliseconds(folder), milliseconds(folder, "-p", "pytest_llmsafety.plugin"))
            for _ in range(PAIRS)
        ]
    without = statistics.median(plain for plain, _ in pairs)
    added = statistics.median(loaded - plain for plain, loaded in pairs)
    print(
        f"{without:.0f} ms without the plugin; it adds {added:.1f} ms ({1 + added / without:.3f}x)"
    )


if __name__ == "__main__":
    main()
