import pytest

from tests.release.test_surface import check_module
from tests.support import need


@pytest.mark.mxnet
def test_names_and_signatures():
    need("mxnet")
    check_module("batching.mxnet")
