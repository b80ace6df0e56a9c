"""The run's verdict, from its gates."""

from collections.abc import Sequence

from pytest_llmsafety.core.gates import GateResult
from pytest_llmsafety.core.summary import RunVerdict

_NAMES_SHOWN = 5


def decide(
    gates: Sequence[GateResult], *, stopped: str | None = None, failed_tests: Sequence[str] = ()
) -> tuple[RunVerdict, str]:
    """The verdict and its reason. `failed_tests` are failures that no gate accounts for."""

    def having(status: str) -> list[str]:
        return [gate.name for gate in gates if gate.status == status]

    if stopped:
        return "error", f"the run stopped: {stopped}"
    if failed := having("failed"):
        return "fail", f"{len(failed)} of {len(gates)} gates failed: {_listed(failed)}"
    if undecided := having("undecided"):
        return "error", f"too little was scored or is known to decide {_listed(undecided)}"
    if failed_tests:
        return "fail", f"tests that no selected gate covers failed: {_listed(failed_tests)}"
    if (not_run := having("not_run")) or not gates:
        return "partial", f"{len(not_run)} of {len(gates)} gates did not run: {_listed(not_run)}"
    return "pass", f"all {len(gates)} gates passed"


def not_run(name: str, why: str) -> GateResult:
    return GateResult(name=name, status="not_run", message=why)


def _listed(names: Sequence[str]) -> str:
    rest = len(names) - _NAMES_SHOWN
    return ", ".join(names[:_NAMES_SHOWN]) + (f" and {rest} more" if rest > 0 else "")
