"""Any chat model as a judge, scoring three abilities against a rubric."""

from pytest_llmsafety.judges.rubric.judge import RubricJudge

__all__ = ["RubricJudge"]
