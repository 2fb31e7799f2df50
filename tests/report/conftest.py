import numpy as np
import pytest


@pytest.fixture(scope="session")
def lengths():
    return np.random.RandomState(1).gamma(8, 0.5, 600).round(2)
