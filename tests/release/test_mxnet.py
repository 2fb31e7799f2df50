import pytest

from tests.release import RELEASES
from tests.release.test_loader_pickles import MXNET, check_a_loader_goes_on
from tests.release.test_recipes import check_model_scores

pytestmark = pytest.mark.mxnet


@pytest.mark.parametrize("release", RELEASES[1:])
def test_a_model_gives_the_released_scores(release):
    check_model_scores(release, "mxnet")


@pytest.mark.parametrize(("release", "name"), MXNET)
def test_a_loader_goes_on(release, name):
    check_a_loader_goes_on(release, name)
