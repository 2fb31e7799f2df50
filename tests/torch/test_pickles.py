"""A loader's pickle names public classes and their arguments."""

import copy
import pickle
import pickletools

import pytest

import batching
from tests.adapters.skip_checks import Damaged, held
from tests.adapters.support import ITEMS, LENGTHS, new_sampler
from tests.support import need

torch = need("torch")
from batching.torch import BatchedStream, Loader, StatefulLoader  # noqa: E402


def copied(value):
    return pickle.loads(pickle.dumps(value))


class Named(Loader):
    def __init__(self, name):
        self.name = name
        super().__init__(ITEMS, new_sampler())


@pytest.mark.parametrize("kind", [Loader, StatefulLoader])
@pytest.mark.parametrize("clone", [copied, copy.deepcopy])
def test_a_copy_goes_on_from_a_loaded_position_with_its_skipped_items(kind, clone):
    need("torchdata")
    dataset = Damaged([new_sampler().plan()[0][0]])
    whole, resumed = (kind(dataset, new_sampler(), skip_bad=1, counts=LENGTHS) for _ in range(2))
    steps = [(held(batch), whole.weight, whole.state_dict()) for batch in whole]
    resumed.load_state_dict(steps[2][2])
    loader = clone(resumed)
    assert [(held(batch), loader.weight) for batch in loader] == [step[:2] for step in steps[3:]]
    assert loader.skipped.keys() == dataset.bad


def test_a_copy_of_a_streams_loader_goes_on_from_a_loaded_position():
    whole, resumed = (
        Loader(BatchedStream(LENGTHS.tolist(), float, batch_size=8), collate_fn=list)
        for _ in range(2)
    )
    steps = [(batch, whole.state_dict()) for batch in whole]
    resumed.load_state_dict(steps[2][1])
    assert list(copied(resumed)) == [batch for batch, _ in steps[3:]]


def test_no_private_part_of_the_loader_is_named():
    loader = Loader(ITEMS, batching.RandomBatchSampler(LENGTHS, batch_size=4), num_workers=1)
    texts = {text for _, text, _ in pickletools.genops(pickle.dumps(loader, protocol=2))}
    folders = ("batching.loading", "batching.torch", "batching.meter", "batching.collate")
    named = {text for text in texts if isinstance(text, str) and text.startswith(folders)}
    assert named == {"batching.torch.loader Loader"}


def test_a_subclass_keeps_its_own_attributes_and_a_cycle():
    loader = Named("mine")
    loader.owner = {"loader": loader}
    loader = copied(loader)
    assert loader.name == "mine"
    assert loader.owner["loader"] is loader
    assert list(map(held, loader)) == new_sampler().plan()


def test_a_newer_pickle_is_refused():
    state = Named("mine").__getstate__() | {"_version": 99}
    with pytest.raises(ValueError, match="upgrade"):
        object.__new__(Named).__setstate__(state)
