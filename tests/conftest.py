from importlib import import_module

import pytest
from support.project import Project


@pytest.fixture(scope="session")
def _imported_once():
    """pytester unloads what a test imported, and compiled modules cannot be loaded twice."""
    lazy = ("anyio._backends._asyncio", "httpcore2", "openai", "scipy.special", "tokenizers")
    for module in (*lazy, "pytest_llmsafety.session.run"):
        import_module(module)


@pytest.fixture
def project(_imported_once, pytester):
    return Project(pytester)
