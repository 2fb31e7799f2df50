"""Pickled loaders and streams go on as they did in their release."""

import pickle
import re
from itertools import chain

import pytest

from tests.release import FOLDER, entries, loaders, stored_json
from tests.support import need

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]
INDEX = "loader_pickles/continuations.json"
MXNET = [entry for entry in entries(INDEX) if entry[1].startswith("mxnet")]


def path_of(release, name):
    need(re.split("[-.]", name)[0])
    return FOLDER / release / "loader_pickles" / name


def check_a_loader_goes_on(release, name):
    path = path_of(release, name)
    released = stored_json(release, INDEX)[name]
    found = loaders.continuations(path)
    pickled_again = pickle.loads(pickle.dumps(loaders.unpickled(path)))
    assert loaders.as_numbers(pickled_again) == found["next"]
    for key, batches in released.items():
        if name.startswith("mxnet-buckets.restored"):
            # The budget now counts the keys' padding, so the remaining items are batched anew.
            assert sorted(chain(*found[key])) == sorted(chain(*batches))
        else:
            assert found[key] == batches


@pytest.mark.parametrize(("release", "name"), [e for e in entries(INDEX) if e not in MXNET])
def test_a_loader_goes_on(release, name):
    check_a_loader_goes_on(release, name)


@pytest.mark.parametrize("release", ["eb63501", "0cf565e", "d3513e8"])
def test_a_subclass_keeps_its_attributes(release):
    loader = loaders.unpickled(path_of(release, "lightning.trainer.pickle.gz"))
    assert loader.name == "training"
    assert type(loader) is need("tests.release.fitted").NamedLoader


@pytest.mark.parametrize("release", ["0cf565e", "d3513e8"])
def test_a_loader_keeps_its_options(release):
    workers = loaders.unpickled(path_of(release, "torch-workers.new.pickle.gz"))
    assert workers.worker_init_fn is loaders.seed_worker
    assert loaders.unpickled(path_of(release, "torch-stream-loader.new.pickle.gz")).accumulate == 2

    counted = loaders.unpickled(path_of(release, "torch-counts.new.pickle.gz"))
    pairs = [(sum(loaders.SIZES[i] for i in counted.indices), counted.weight) for _ in counted]
    weights_per_count = [weight / count for count, weight in pairs]
    assert weights_per_count == pytest.approx([weights_per_count[0]] * len(pairs))
