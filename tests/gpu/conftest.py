import pytest


@pytest.fixture(params=["float32", "tf32", "float16", "bfloat16"])
def arithmetic(request):
    """The name of each way to compute. TF32 is set here, and autocast by the test."""
    from tests.gpu.support import torch

    with torch.backends.cudnn.flags(enabled=True, allow_tf32=request.param == "tf32"):
        yield request.param
