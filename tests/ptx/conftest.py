import pytest


@pytest.fixture(scope="session")
def hopper(gpu):
    if gpu.target.name != "sm_90":
        pytest.skip("the model follows sm_90")
    return gpu
