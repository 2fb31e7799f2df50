import numpy as np

from tests.support import need

torch = need("torch")
ON_GPU = torch.cuda.is_available()
DEVICE = torch.device("cuda:0" if ON_GPU else "cpu")
LENGTHS = np.random.RandomState(0).randint(3, 70, 12).tolist()
# The error that each arithmetic may have, as a share of the largest value.
TOLERANCES = {"float32": 2e-4, "tf32": 1e-2, "float16": 2e-2, "bfloat16": 6e-2}


def new_items(features=16):
    generator = torch.Generator().manual_seed(0)
    return [torch.randn(length, features, generator=generator) for length in LENGTHS]


def autocast(arithmetic):
    mixed = arithmetic in ("float16", "bfloat16")
    return torch.autocast(DEVICE.type, getattr(torch, arithmetic) if mixed else None, mixed)


def assert_near(found, truth, arithmetic):
    """Compare two lists of tensors, wherever they lie."""
    for one, other in zip(found, truth, strict=True):
        one, other = one.detach().cpu().double(), other.detach().cpu().double()
        tolerance = TOLERANCES[arithmetic] * float(other.abs().max())
        torch.testing.assert_close(one, other, atol=tolerance, rtol=0)
