"""The states of streams, and of the loaders that have a state of their own."""

import pickle

import pytest

from tests.release import FOLDER, loaders, releases_with
from tests.release.loaders import as_numbers, new_stateful
from tests.support import need

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::UserWarning")]
PATH = "stream_states/states.pickle"


def states_of(release):
    need("torch"), need("torchdata")
    return pickle.loads((FOLDER / release / PATH).read_bytes())


@pytest.mark.parametrize("release", releases_with(PATH))
def test_a_state_finishes_its_epoch_on_the_released_batches_also_through_another_state(release):
    for key, (state, rest) in states_of(release).items():
        first, second = new_stateful(key), new_stateful(key)
        first.load_state_dict(state)
        batches = iter(first)
        assert as_numbers([next(batches)]) == rest[:1], key
        second.load_state_dict(first.state_dict())
        assert as_numbers(batches) == rest[1:], key
        assert as_numbers(second) == rest[1:], key

        fresh = new_stateful(key)
        fresh.set_epoch(2)
        assert as_numbers(second) == as_numbers(fresh), key


@pytest.mark.parametrize("key", ["stream, spread", "loader, spread"])
def test_a_new_run_is_spread_where_a_release_ignored_that(key):
    _, rest = states_of("0cf565e")[key]
    fresh = new_stateful(key)
    fresh.set_epoch(1)
    assert as_numbers(fresh)[loaders.BATCHES_BEFORE_SAVING :] != rest
