import io

import pytest

from pytest_llmsafety.reports.progress import ProgressDisplay


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.mark.parametrize("stream", [io.StringIO(), Terminal()], ids=["log", "terminal"])
def test_the_time_left_follows_the_work_done_and_not_what_was_stored(monkeypatch, stream):
    monkeypatch.setenv("TERM", "xterm")
    now = 100.0
    monkeypatch.setattr("time.monotonic", lambda: now)
    with ProgressDisplay(100, stream) as progress:
        for _ in range(50):
            progress.advance("replies", worked=False)
        for _ in range(10):
            now += 30
            progress.advance("replies", worked=True)
    assert "60/100, about 0:20:00 left" in stream.getvalue()
