import pytest

from tests.release.second.test_recipes import check_model_scores


@pytest.mark.mxnet
def test_a_released_model_gives_the_released_scores():
    check_model_scores("mxnet")
