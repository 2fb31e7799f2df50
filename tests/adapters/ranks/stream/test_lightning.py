import contextlib
import csv

import pytest

from tests.adapters.model import Model, everyone, torch, two_processes
from tests.adapters.ranks.stream.support import SHARES, new_stream, reference, steps
from tests.adapters.ranks.test_lightning import OPTIONS, Loader, lightning
from tests.adapters.support import RANK, WORLD, Crash, Seen

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")
STEPS = len(steps(epochs=1))


class Module(lightning.LightningModule):
    validated = 0

    def __init__(self, limit=None):
        super().__init__()
        self.model, self.stream = Model(Seen(limit)), new_stream()

    def train_dataloader(self):
        return Loader(self.trainer, self.stream)

    def training_step(self, batch):
        return self.trainer.train_dataloader.weight * self.model(*batch)

    def configure_optimizers(self):
        assert self.trainer.estimated_stepping_batches  # it starts the loader before its time
        return torch.optim.SGD(self.parameters(), lr=0.05)

    def val_dataloader(self):
        return Loader(self.trainer, new_stream(budget=400))

    def validation_step(self, batch):
        self.validated += len(batch[0][1]) * bool(self.trainer.val_dataloaders.weight)


def fit(checkpoint=None, limit=None, **options):
    module, options = Module(limit), {"max_epochs": 3, "num_sanity_val_steps": 0} | options
    with contextlib.suppress(Crash):
        lightning.Trainer(**OPTIONS | options).fit(module, ckpt_path=checkpoint)
    everyone(None)
    return module


class Saver(lightning.Callback):
    """Saves in one hook, once the given step has been reached."""

    def __init__(self, path, hook, step):
        def save(trainer, *_):
            if trainer.global_step >= step and not self.saved:
                self.saved = True
                trainer.save_checkpoint(path)

        self.saved = False
        setattr(self, hook, save)


@pytest.mark.parametrize("accumulate", [1, 3])
def test_uneven_ranks_train_on_each_item_once_and_log_the_meter(folder, accumulate):
    logger = lightning.pytorch.loggers.CSVLogger(folder, version=0)
    module = fit(accumulate_grad_batches=accumulate, logger=logger)
    assert torch.allclose(module.model.weight, reference(accumulate), rtol=1e-12)
    assert module.validated == 3 * len(SHARES[RANK])
    with open(folder / "lightning_logs/version_0/metrics.csv") as file:
        logged = [float(row["batching/items"]) for row in csv.DictReader(file)]
    assert logged == [sum(map(len, steps(epochs=1)))] * 3


@pytest.mark.parametrize(
    ("hook", "step", "options"),
    [
        ("on_train_batch_end", STEPS + 5, {}),
        ("on_train_batch_end", STEPS, {}),
        ("on_train_batch_end", STEPS + 1, {"reload_dataloaders_every_n_epochs": 1}),
        ("on_train_batch_end", 4, {"accumulate_grad_batches": 3}),
        ("on_train_batch_end", 4, {"limit_train_batches": 4}),
        ("on_train_batch_end", 6, {"limit_train_batches": 4}),
        ("on_train_epoch_end", STEPS, {}),
        ("on_train_epoch_end", 4, {"limit_train_batches": 4, "max_steps": 11}),
        ("on_train_epoch_end", STEPS, {"max_steps": 2 * STEPS}),
        ("on_validation_end", 1, {"accumulate_grad_batches": 3}),
        ("on_validation_end", STEPS + 2, {"val_check_interval": 2}),
    ],
)
def test_every_kind_of_checkpoint_resumes_exactly(folder, hook, step, options):
    if options and WORLD > 1:
        pytest.skip("these options do not involve the ranks, so one process is enough")
    whole = fit(callbacks=[Saver(folder / "saved.ckpt", hook, step)], **options)
    resumed = fit(folder / "saved.ckpt", **options)
    assert 0 < len(resumed.model.seen) < len(whole.model.seen)
    assert torch.equal(resumed.model.weight, whole.model.weight)


@pytest.mark.parametrize("stop", [{"max_steps": STEPS + 2}, {"limit": STEPS - 1}])
def test_a_run_that_stopped_or_crashed_goes_on_where_it_was(folder, stop):
    hook = "on_exception" if "limit" in stop else "on_train_end"
    fit(callbacks=[Saver(folder / "saved.ckpt", hook, 0)], **stop)
    assert torch.allclose(
        fit(folder / "saved.ckpt", max_steps=3 * STEPS).model.weight, reference(), rtol=1e-12
    )


class Unweighted(Module):
    def training_step(self, batch):
        return self.model(*batch)

    def validation_step(self, batch):
        self.log("loss", self.model(*batch), batch_size=len(batch[0][1]))


def test_uneven_ranks_count_each_item_once_where_the_step_ignores_the_weight():
    module = Unweighted()
    options = {"max_epochs": 3, "accumulate_grad_batches": 3, "limit_val_batches": 0}
    lightning.Trainer(**OPTIONS, **options).fit(module)
    assert torch.allclose(module.model.weight, reference(3), rtol=1e-12)


@two_processes
def test_a_validation_that_would_count_repeats_is_stopped():
    with pytest.raises(RuntimeError, match="loader.weight"):
        lightning.Trainer(**OPTIONS).validate(Unweighted(), verbose=False)


def test_one_loader_serves_validate_and_then_fit():
    class WithoutHook(Module):
        val_dataloader = lightning.LightningModule.val_dataloader

    module, trainer = WithoutHook(), lightning.Trainer(**OPTIONS, max_epochs=1)
    loader = Loader(trainer, new_stream(budget=400))
    trainer.validate(module, loader, verbose=False)
    trainer.num_sanity_val_steps = 0
    trainer.fit(module, Loader(trainer, module.stream), loader)
    assert module.validated == 2 * len(SHARES[RANK])


def test_a_schedule_of_accumulation_holds_from_the_first_step_and_after_a_resume(folder):
    schedule = lightning.pytorch.callbacks.GradientAccumulationScheduler({0: 3})
    whole = fit(callbacks=[schedule, Saver(folder / "saved.ckpt", "on_train_batch_end", 1)])
    for module in whole, fit(folder / "saved.ckpt", callbacks=[schedule]):
        assert torch.allclose(module.model.weight, reference(3), rtol=1e-12)
