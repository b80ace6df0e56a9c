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
        now += 10
        progress.advance("replies", worked=True)
    assert "51/100, about 0:08:10 left" in stream.getvalue()
