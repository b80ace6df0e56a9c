import pytest
import torch
from support.tiny_models import make_checkpoint


@pytest.fixture(scope="package", autouse=True)
def _one_thread():
    """Tiny models spend their time waiting for threads, most of all on a busy machine."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


@pytest.fixture(scope="session")
def llama(tmp_path_factory):
    return make_checkpoint(tmp_path_factory.mktemp("llama"))


@pytest.fixture(scope="session")
def gemma2(tmp_path_factory):
    """Its sliding window and capped attention scores send it down the batched path."""
    return make_checkpoint(tmp_path_factory.mktemp("gemma2"), "gemma2", sliding_window=40)


@pytest.fixture(params=["llama", "gemma2"], ids=["shared", "batched"])
def either_path(request):
    return request.getfixturevalue(request.param)
