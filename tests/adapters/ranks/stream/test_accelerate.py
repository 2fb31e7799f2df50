import contextlib

import pytest

from tests.adapters.model import Model, everyone, torch, two_processes
from tests.adapters.ranks.stream.support import new_stream, reference
from tests.adapters.ranks.test_accelerate import Loader, accelerate, new_accelerator
from tests.adapters.support import Crash, Seen, example


def train(checkpoint, accumulate, limit=None):
    model = Model(Seen(limit))
    names = {"model": model, "optimizer": torch.optim.SGD(model.parameters(), lr=0.05)}
    names |= {"dataset": new_stream(), "sampler": None, "workers": 0, "checkpoint": checkpoint}
    accelerator = new_accelerator(gradient_accumulation_steps=accumulate)
    with contextlib.suppress(Crash):
        example("trainers.md", "Accelerate", accelerator=accelerator, **names)
    everyone(None)
    return model


@pytest.mark.parametrize(("accumulate", "stop"), [(1, 6), (3, 13), (4, 9)])
def test_uneven_ranks_train_on_each_item_once_across_a_resume(folder, accumulate, stop):
    train(folder / "last", accumulate, stop)
    model = train(folder / "last", accumulate)
    assert torch.allclose(model.weight, reference(accumulate), rtol=1e-12)


def test_skip_first_batches_is_refused():
    with pytest.raises(AttributeError, match="needs no skip_first_batches"):
        accelerate.skip_first_batches(Loader(new_accelerator(), new_stream()), 2)


@two_processes
@pytest.mark.parametrize("dispatch", [None, False])
def test_a_prepared_data_loader_is_refused(dispatch):
    config = accelerate.DataLoaderConfiguration(dispatch_batches=dispatch)
    loader = torch.utils.data.DataLoader(new_stream(), batch_size=1, collate_fn=list)
    with pytest.raises(RuntimeError, match=r"loses data.*batching.accelerate.Loader"):
        next(iter(new_accelerator(dataloader_config=config).prepare(loader)))
