"""Train a small CTC recogniser on AN4 with Lightning, and validate it after each epoch.

python examples/lightning_recogniser.py AN4_FOLDER [--devices 2] [--resume CHECKPOINT]
"""

import argparse
from typing import Any

import jiwer
import lightning
import torch
from torch import nn
from torch.utils.data import DataLoader

import batching
from batching.lightning import Loader
from batching.torch import pad_collate

LETTERS = "_ 'ABCDEFGHIJKLMNOPQRSTUVWXYZ"  # the first is CTC's blank


def prepare(item: dict[str, Any]) -> dict[str, Any]:
    """Normalised log spectra in 40 bands, 100 a second, and the numbers of the letters."""
    audio, window = torch.from_numpy(item["audio"]), torch.hann_window(400)
    power = torch.stft(audio, 400, 160, window=window, return_complex=True).abs().T ** 2
    bands = (power[:, :160].unflatten(1, (40, 4)).sum(2) + 1e-8).log()
    letters = [LETTERS.index(letter) for letter in item["text"].upper()]
    return {"bands": (bands - bands.mean(0)) / bands.std(), "letters": letters}


def spell(numbers: torch.Tensor) -> str:
    """The letters with these numbers, without blanks."""
    return "".join(LETTERS[number] for number in numbers if number)


class Recogniser(lightning.LightningModule):
    """A stack of convolutions that padding does not affect."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.front, self.back = nn.Conv1d(40, width, 3, stride=3), nn.Linear(width, len(LETTERS))
        self.layers = nn.ModuleList(nn.Conv1d(width, width, 7, padding=3) for _ in range(5))

    def forward(self, batch: dict[str, Any], lengths: dict[str, Any]) -> tuple[Any, ...]:
        """The mean loss of the items, their scores, and their numbers of frames."""
        hidden, frames = self.front(batch["bands"].mT), lengths["bands"] // 3
        real = torch.arange(hidden.shape[2], device=self.device) < frames[:, None, None]
        for layer in self.layers:
            hidden = hidden + layer(hidden * real).relu()
        scores = self.back(hidden.mT).log_softmax(2)
        targets = batch["letters"], frames, lengths["letters"]
        loss = nn.functional.ctc_loss(scores.transpose(0, 1), *targets, zero_infinity=True)
        return loss, scores, frames

    def training_step(self, batch: Any) -> torch.Tensor:
        """The mean loss. The loader weights it, so that every item counts alike."""
        return self(*batch)[0]

    def validation_step(self, batch: Any) -> None:
        """Log the character error rate, as a mean over characters."""
        _, scores, frames = self(*batch)
        paths = [row[:count].argmax(1) for row, count in zip(scores, frames, strict=True)]
        found = [spell(path.unique_consecutive()) for path in paths]
        truth = [spell(letters) for letters in batch[0]["letters"]]
        characters = sum(map(len, truth))
        self.log("cer", jiwer.cer(truth, found), True, sync_dist=True, batch_size=characters)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        """Adam at a constant rate."""
        return torch.optim.Adam(self.parameters(), 1e-3)


parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("corpus", help="AN4's folder, which holds etc and wav")
parser.add_argument("--output", default="exp/lightning")
parser.add_argument("--resume", help="a checkpoint")
parser.add_argument("--epochs", type=int, default=8)
parser.add_argument("--devices", type=int, default=1)
parser.add_argument("--width", type=int, default=128)
parser.add_argument("--budget", type=float, default=24, help="padded seconds in a batch")
parser.add_argument("--baseline", choices=["stock", "group_by_length"], help="to compare with")
parser.add_argument("--batch-size", type=int, default=8, help="of the baseline")
options = parser.parse_args()

lightning.seed_everything(0)
train, test = (
    batching.read_corpus(options.corpus, split=split, sample_rate=16000)
    for split in ("train", "test")
)
train_set, test_set = list(map(prepare, train)), list(map(prepare, test))
trainer = lightning.Trainer(
    max_epochs=options.epochs,
    devices=options.devices,
    gradient_clip_val=1,
    default_root_dir=options.output,
)
if options.baseline:
    order: Any = torch.utils.data.RandomSampler(train_set)
    if options.baseline == "group_by_length":
        from transformers.trainer_pt_utils import LengthGroupedSampler

        order = LengthGroupedSampler(options.batch_size, lengths=train.lengths.tolist())
    training: Any = DataLoader(train_set, options.batch_size, sampler=order, collate_fn=pad_collate)
    validation: Any = DataLoader(test_set, options.batch_size, collate_fn=pad_collate)
else:
    shuffled = batching.AutoBatchSampler(train.lengths, budget=options.budget)
    by_length = batching.SortedBatchSampler(test.lengths, budget=options.budget)
    training = Loader(trainer, train_set, shuffled, new_limits=True)
    validation = Loader(trainer, test_set, by_length)

trainer.fit(Recogniser(options.width), training, validation, ckpt_path=options.resume)
trainer.print(f"character error rate {trainer.callback_metrics['cer']:.1%}")
