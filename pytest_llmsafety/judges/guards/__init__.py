"""Models that were trained to moderate, each asked and read in its maker's format."""

from pytest_llmsafety.judges.guards.choice import guard_judge

__all__ = ["guard_judge"]
