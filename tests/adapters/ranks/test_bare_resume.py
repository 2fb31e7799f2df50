"""A sampler in a plain DataLoader, resumed by a trainer that does not know it."""

import pytest

from tests.adapters.model import torch
from tests.adapters.ranks import test_speechbrain as brains
from tests.adapters.ranks.test_lightning import (
    OPTIONS,
    STEPS,
    Module,
    Scored,
    lightning,
    saving,
)
from tests.adapters.ranks.test_speechbrain import _speechbrain  # noqa: F401
from tests.adapters.support import ITEMS, WORLD, expected, new_sampler
from tests.support import need

pad_collate = need("batching.torch").pad_collate
pytestmark = [
    pytest.mark.skipif(WORLD > 1, reason="one process is enough"),
    pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning"),
]


def fit(module, checkpoint=None, sampler=None, kind=None, workers=0, **options):
    loading = {"collate_fn": pad_collate, "num_workers": workers}
    loader = (kind or torch.utils.data.DataLoader)(
        ITEMS, batch_sampler=sampler or new_sampler(), **loading
    )
    lightning.Trainer(**OPTIONS | {"max_epochs": 3} | options).fit(
        module, loader, ckpt_path=checkpoint
    )
    return module.seen


# Scored asks for estimated_stepping_batches, which starts the workers before the restoring.
@pytest.mark.parametrize(("module", "workers"), [(Module, 0), (Module, 1), (Scored, 1)])
def test_lightning_is_stopped_in_mid_epoch_and_the_advice_works(folder, module, workers):
    fit(module(), max_epochs=2, **saving(folder, every_n_train_steps=STEPS + 3))
    checkpoint = folder / f"step={STEPS + 3}.ckpt"
    sampler = new_sampler()
    next(iter(sampler))  # a look at a batch changes nothing
    with pytest.raises(RuntimeError, match=r"items would be lost.*sampler.seek\(1, 3\)"):
        fit(module(), checkpoint, sampler, workers=workers)
    sampler.seek(1, 3)
    assert fit(module(), checkpoint, sampler) == expected()[STEPS + 3 :]


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize(
    "when", [{"save_on_train_epoch_end": True}, {"every_n_train_steps": STEPS}]
)
def test_lightning_goes_on_with_the_right_epoch_after_an_epochs_end(folder, when, workers):
    fit(Module(), max_epochs=2, **saving(folder, **when))
    assert fit(Module(), folder / f"step={2 * STEPS}.ckpt", workers=workers) == expected()[-STEPS:]


def test_a_sampler_that_is_built_anew_for_each_epoch_follows_lightning():
    module = Module()
    module.train_dataloader = lambda: torch.utils.data.DataLoader(
        ITEMS, batch_sampler=new_sampler(), collate_fn=pad_collate
    )
    lightning.Trainer(**OPTIONS, max_epochs=3, reload_dataloaders_every_n_epochs=1).fit(module)
    assert module.seen == expected()


@pytest.mark.parametrize("workers", [0, 1])
def test_torchdatas_loader_resumes_under_lightning(folder, workers):
    options = {"kind": need("torchdata.stateful_dataloader").StatefulDataLoader, "workers": workers}
    fit(Module(), max_epochs=1, **options, **saving(folder, every_n_train_steps=3))
    assert fit(Module(), folder / "step=3.ckpt", max_epochs=1, **options) == expected()[3:STEPS]


@pytest.mark.parametrize("workers", [0, 1])
def test_speechbrains_own_brain_is_stopped_in_mid_epoch(folder, workers):
    brains.fit(brains.new_brain(folder, 2, brains.sb.Brain))
    with pytest.raises(RuntimeError, match="items would be lost.*batching.speechbrain.Brain"):
        brains.fit(brains.new_brain(folder, base=brains.sb.Brain), num_workers=workers)


def test_speechbrains_own_brain_goes_on_with_the_right_epoch_after_an_epochs_end(folder):
    brain = brains.new_brain(folder, base=brains.sb.Brain)
    brain.counter.limit = 1
    brains.fit(brain).checkpointer.save_checkpoint()
    assert brains.fit(brains.new_brain(folder, base=brains.sb.Brain)).seen == expected()[STEPS:]
