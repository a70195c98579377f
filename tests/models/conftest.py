import pytest
from threadpoolctl import threadpool_limits


@pytest.fixture(scope="module", autouse=True)
def one_blas_thread():
    """Tests run side by side, where BLAS's waiting threads would take most of the time."""
    with threadpool_limits(1, "blas"):
        yield
