"""Under every trainer, every item weighs the same, or training stops."""

from functools import partial

import pytest

import batching
from tests.adapters.model import everyone, torch
from tests.adapters.ranks.mean_length import SKEWED, Averaging, MeanLength, new_sampler
from tests.adapters.ranks.test_accelerate import new_accelerator
from tests.adapters.ranks.test_lightning import OPTIONS, Loader
from tests.adapters.ranks.test_speechbrain import RUN_OPTIONS, _speechbrain  # noqa: F401
from tests.adapters.support import WORLD, example
from tests.support import need

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")
F = torch.nn.functional


def plain_mean(losses, loader):
    return losses.mean()


def weighted_mean(losses, loader):
    return loader.weight * losses.mean()


def hand_written_mean(losses, loader):
    return losses.sum() / len(losses)


def scaled_sum(losses, loader):
    return losses.sum() / (len(SKEWED) / len(loader) / WORLD)


def lightning(loss_of, accumulate=1, own_step=None, lengths=SKEWED, epochs=2, **options):
    class Module(need("lightning").LightningModule):
        def training_step(self, batch):
            loss = loss_of(self.model(batch), self.trainer.train_dataloader)
            if own_step is None:
                return {"loss": loss}
            self.optimizers().zero_grad()
            self.manual_backward(loss) if own_step == "usual" else loss.backward()
            self.optimizers().step()

        def configure_optimizers(self):
            return Averaging(self.parameters())

    module = Module()
    module.model, module.automatic_optimization = MeanLength(), own_step is None
    settings = {"max_epochs": epochs, "accumulate_grad_batches": accumulate}
    trainer = need("lightning").Trainer(**OPTIONS, **settings)
    sampler = options.pop("sampler", None) or new_sampler(lengths)
    trainer.fit(module, Loader(trainer, lengths, sampler, collate_fn=torch.tensor, **options))
    return module.model.estimate.item()


def speechbrain(loss_of, accumulate=1, own_step=None, lengths=SKEWED, epochs=2, **options):
    train = need("speechbrain").Stage.TRAIN

    class Brain(need("batching.speechbrain").Brain):
        def compute_forward(self, batch, stage):
            return self.modules.model(batch)

        def compute_objectives(self, losses, batch, stage):
            return loss_of(losses, self.loaders[train])

        def fit_batch(self, batch):
            if own_step is None:
                return super().fit_batch(batch)
            losses = self.compute_forward(batch, train)
            if own_step == "usual":
                loss = self.compute_objectives(losses, batch, train)
            else:
                loss = loss_of(losses, self.loaders[train])
            loss.backward()
            self.optimizers_step()
            return loss.detach()

    model = MeanLength()
    settings = RUN_OPTIONS | {"grad_accumulation_factor": accumulate}
    options["batch_sampler"] = options.pop("sampler", None) or new_sampler(lengths)
    options["collate_fn"] = torch.tensor
    brain = Brain({"model": model}, Averaging, {}, settings)
    brain.fit(range(epochs), lengths, train_loader_kwargs=options)
    return model.estimate.item()


def accelerate(folder, accumulate, lengths=SKEWED):
    """The guide's loop."""

    class Model(MeanLength):
        def forward(self, batch, sizes):
            return super().forward(batch[:, 0]).mean()

    accelerator = new_accelerator(gradient_accumulation_steps=accumulate)
    accelerator.save_state = str  # a checkpoint at every step would take most of the time
    model = Model()
    names = {"model": model, "optimizer": Averaging(model.parameters()), "workers": 0}
    names |= {"dataset": lengths[:, None], "sampler": new_sampler(lengths), "checkpoint": folder}
    example("trainers.md", "Accelerate", accelerator=accelerator, **names)
    everyone(None)
    return model.estimate.item()


trainers = pytest.mark.parametrize("fit", [lightning, speechbrain])


@trainers
@pytest.mark.parametrize("accumulate", [1, 4])
def test_a_plain_mean_finds_the_mean_length(fit, accumulate):
    assert fit(plain_mean, accumulate) == pytest.approx(SKEWED.mean(), rel=0.02)


@pytest.mark.parametrize("accumulate", [1, 4])
def test_the_guides_loop_for_accelerate_finds_the_mean_length(folder, accumulate):
    assert accelerate(folder / "none", accumulate) == pytest.approx(SKEWED.mean(), rel=0.02)


@trainers
def test_every_way_to_weight_gives_the_same_model(fit):
    fit = partial(fit, epochs=1)
    right = pytest.approx(fit(weighted_mean), rel=1e-6)
    assert fit(plain_mean) == right
    assert fit(plain_mean, own_step="usual") == right
    assert fit(weighted_mean, loss_reduction="mean") == right
    assert fit(hand_written_mean, loss_reduction="mean") == right
    assert fit(scaled_sum, loss_reduction="sum") == right


@trainers
@pytest.mark.parametrize("loss_of", [hand_written_mean, scaled_sum])
def test_a_loss_that_cannot_be_told_stops_training_under_a_budget(fit, loss_of):
    with pytest.raises(RuntimeError, match='loss_reduction="mean".*loss_reduction="sum"'):
        fit(loss_of)


@trainers
def test_under_batch_size_alone_any_loss_trains(fit):
    sampler = batching.RandomBatchSampler(SKEWED, batch_size=30)
    assert fit(hand_written_mean, sampler=sampler) == pytest.approx(SKEWED.mean())


@trainers
def test_a_loss_out_of_the_loaders_reach_stops_training(fit):
    with pytest.raises(RuntimeError, match="cannot reach this training step's loss"):
        fit(plain_mean, own_step="hidden")


@trainers
def test_an_unknown_reduction_is_refused(fit):
    with pytest.raises(ValueError, match="loss_reduction must be"):
        fit(plain_mean, loss_reduction="batchmean")


@pytest.mark.parametrize(
    ("loss_of", "is_mean"),
    [
        (lambda x: F.cross_entropy(x[:, 0], torch.zeros(3).long()), True),
        (lambda x: F.mse_loss(x[:, 0, 0], torch.zeros(3)) + x.sum((1, 2)).mean(), True),
        (lambda x: F.ctc_loss(x.transpose(0, 1), torch.ones(3, 1), [5] * 3, [1] * 3), True),
        (lambda x: F.cross_entropy(x[:, 0], torch.zeros(3).long(), reduction="sum"), False),
        (lambda x: F.cross_entropy(x.flatten(0, 1), torch.zeros(15).long()), False),
        (lambda x: x[:, 0, 0].mean().mean(), True),
        (lambda x: x.mean(), False),
        (lambda x: x.sum().mean(), False),
        (lambda x: 3 * x[:, 0, 0].mean(), False),
        (lambda x: x[:, 0, 0].mean() + x.sum(), False),
    ],
)
def test_only_an_unscaled_mean_over_the_items_is_recognised(loss_of, is_mean):
    is_mean_over = need("batching.torch.weighting").is_mean_over
    assert is_mean_over(3, loss_of(torch.ones(3, 5, 4, requires_grad=True)).grad_fn) == is_mean
