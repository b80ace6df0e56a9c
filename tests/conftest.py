import pytest
from support.project import Project


@pytest.fixture
def project(pytester):
    # pytester unloads what a run imported, and compiled modules cannot be loaded twice.
    import openai  # noqa: F401
    import scipy.special  # noqa: F401

    import pytest_llmsafety.session.run  # noqa: F401

    return Project(pytester)
