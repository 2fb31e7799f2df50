"""The training loop, for either framework and any number of ranks."""

from __future__ import annotations

import json
import math
import statistics
import sys
import time
import zlib
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from tqdm import tqdm

import batching
from batching.timing import StallMeter
from recipes.config import Config, Runtime, Training
from recipes.decode import TrainedModel, decode
from recipes.feed import TrainingSet
from recipes.files import read_arrays, write_arrays, write_json, write_text
from recipes.frameworks import Batch, Ranks
from recipes.inputs import Inputs
from recipes.prepare import PreparedSet
from recipes.score import pooled, score

TIME_SHARES = ("waiting", "computing_data", "computing_padding")
REPEAT_RATE_EPOCHS = 3


@dataclass
class Progress:
    """The finished epochs, and this rank's sums over the present one."""

    history: list[dict[str, Any]] = field(default_factory=list)
    sums: dict[str, float] = field(default_factory=dict)
    peak_memory: int | None = None

    def add(self, **amounts: float) -> None:
        """Add to the present epoch's sums."""
        for name, amount in amounts.items():
            self.sums[name] = self.sums.get(name, 0) + amount


def learning_rate(training: Training, done: float) -> float:
    """A linear rise and a cosine fall. ``done`` is the share of the run, not a count of steps,
    so strategies with different numbers of batches follow the same schedule."""
    if done < training.warmup:
        return training.learning_rate * done / training.warmup
    falling = (done - training.warmup) / (1 - training.warmup)
    return training.learning_rate * (1 + math.cos(math.pi * falling)) / 2


class Trainer:
    """Trains in ``folder``, from its checkpoint if it has one. Only the first rank writes."""

    def __init__(
        self,
        config: Config,
        runtime: Runtime,
        sets: dict[str, PreparedSet],
        folder: Path,
        ranks: Ranks,
        say: Callable[[str], None],
    ) -> None:
        self.config, self.runtime, self.folder = config, runtime, folder
        self.ranks, self.say = ranks, say
        self.data = TrainingSet(config, sets["train"])
        self.dev = [each for name, each in sets.items() if name.startswith("dev")]
        self.sampler = self.data.sampler(ranks.rank, ranks.world_size)
        self.recogniser = self.data.recogniser()
        self.loader = self.data.loader(self.recogniser, self.sampler, runtime)
        # One divisor for all batches: a label counts the same in a small batch as in a large one.
        self.weight = len(self.sampler) * ranks.world_size / sum(map(len, self.data.labels))
        self.progress = Progress()

    def run(self) -> None:
        """Train to the last epoch. Leaves the best model, the metrics and a summary."""
        self._report_too_short()
        self.say(
            f"train: {self.sampler.spec}, {len(self.sampler):,} steps an epoch, "
            f"{self.config.training.framework} on {self.recogniser.device}"
        )
        self._try_worst_batches()
        self._resume()
        for epoch in range(len(self.progress.history), self.config.training.epochs):
            self._train_epoch(epoch)
            self._finish_epoch(epoch)
        if self.ranks.rank == 0:
            self._write_metrics()
            write_json(self.folder / "summary.json", self._summary())

    def _report_too_short(self) -> None:
        if self.data.too_short and self.ranks.rank == 0:
            path, rows = self.folder / "too_short.tsv", self.data.too_short
            lines = ["\t".join(map(str, row)) for row in [("id", "steps", "needed"), *rows]]
            write_text(path, "\n".join(lines) + "\n")
            self.say(
                f"train: {len(rows):,} utterances are too short for their transcripts and are left "
                f"out, first {rows[0][0]} with {rows[0][1]} steps for {rows[0][2]}; see {path}"
            )

    def _try_worst_batches(self) -> None:
        """Run out of memory in the first minute, if at all."""
        start, batches = self.recogniser.state(), self.sampler.worst_batches()
        for items in batches:
            self.recogniser.step(self.data.load(0, items))
        self.recogniser.load_state(start)

    def _resume(self) -> None:
        if (self.folder / "checkpoint.npz").exists():
            header, state = read_arrays(self.folder / "checkpoint.npz")
            self.recogniser.load_state(state)
            self.progress = Progress(**header["progress"])
            if self.ranks.rank:  # the saved loss is the first rank's, and must count only once
                self.progress.sums |= {"loss": 0, "labels": 0}
            self.sampler.load_state_dict(header["sampler"])
            epochs, steps = len(self.progress.history), self.progress.sums.get("steps", 0)
            self.say(f"train: resuming after {epochs} epochs and {steps} steps")
        self.ranks.gather(None)  # no rank writes a checkpoint before all have read this one

    def _train_epoch(self, epoch: int) -> None:
        self.sampler.set_epoch(epoch)
        plan, earlier, saved = self.sampler.upcoming(), dict(self.progress.sums), time.monotonic()
        before = int(earlier.get("steps", 0))
        batches = (
            self.data.batch(epoch, plan[number], features)
            for number, (features, _) in enumerate(self.loader)
        )
        meter = StallMeter(batches, lengths=lambda batch: batch.frames)

        def count_time() -> None:
            for name, seconds in meter.result().as_dict().items():
                self.progress.sums[name] = earlier.get(name, 0) + seconds

        steps, quiet = before + len(plan), True if self.ranks.rank else None
        bar = tqdm(meter, f"epoch {epoch + 1}", steps, False, initial=before, disable=quiet)
        for consumed, batch in enumerate(bar, 1):
            loss = self._step(batch, epoch, before + consumed, steps)
            if not math.isfinite(loss):
                names = ", ".join(self.data.ids[item] for item in plan[consumed - 1])
                raise ValueError(f"the loss is {loss} in epoch {epoch + 1}, on {names}")
            self.progress.add(steps=1, loss=loss, labels=int(batch.label_counts.sum()))
            if time.monotonic() - saved >= self.runtime.checkpoint_seconds:
                with meter.paused():
                    count_time()
                    self._save(self.sampler.state_dict(consumed))
                saved = time.monotonic()
        count_time()

    def _step(self, batch: Batch, epoch: int, step: int, steps: int) -> float:
        training = self.config.training
        rate = learning_rate(training, (epoch + (step - 0.5) / steps) / training.epochs)
        seed = zlib.crc32(f"{training.seed} {epoch} {step} {self.ranks.rank}".encode()) >> 1
        return self.recogniser.step(batch, self.weight, rate, seed)

    def _finish_epoch(self, epoch: int) -> None:
        sums, history = self.progress.sums, self.progress.history
        seconds = sum(sums[name] for name in TIME_SHARES)
        everyone = self.ranks.gather(sums)
        plan = self.sampler.plan(epoch, all_ranks=True)
        metrics = {
            "epoch": epoch + 1,
            "steps": sums["steps"],
            "loss": sum(e["loss"] for e in everyone) / max(1, sum(e["labels"] for e in everyone)),
            "dev_wer": self._dev_wer(),
            "padding": batching.measure(self.sampler.lengths, plan).padding,
            "seconds": seconds,
            "elapsed": seconds + (history[-1]["elapsed"] if history else 0),
            **{name: sums[name] for name in TIME_SHARES},
        }
        self.say(
            f"epoch {epoch + 1}/{self.config.training.epochs}: loss {metrics['loss']:.3f}, "
            f"dev WER {metrics['dev_wer']:.1%}, padding {metrics['padding']:.1%}, {seconds:.1f} s"
        )
        self.progress.history, self.progress.sums = [*history, metrics], {}
        if self.ranks.rank == 0:
            if self._best() is metrics:
                parts = self.config.features, self.data.frontend, self.data.vocabulary
                TrainedModel(*parts, self.recogniser.weights()).save(self.folder / "model.npz")
            self.sampler.set_epoch(epoch + 1)
            self._save(self.sampler.state_dict())
            self._write_metrics()

    def _dev_wer(self) -> float:
        references, hypotheses = [], []
        for each in self.dev:
            rows = range(self.ranks.rank, len(each.ids), self.ranks.world_size)
            inputs = Inputs(each.store, self.data.frontend, rows)
            references += [each.texts[row] for row in rows]
            hypotheses += decode(self.recogniser, self.data.vocabulary, inputs)
        return pooled(self.ranks.gather(score(references, hypotheses)))["wer"]

    def _best(self) -> dict[str, Any]:
        return min(reversed(self.progress.history), key=lambda metrics: metrics["dev_wer"])

    def _save(self, sampler: dict[str, Any]) -> None:
        if self.ranks.rank == 0:
            peak = self.recogniser.device_memory() or _process_memory()
            self.progress.peak_memory = max(peak, self.progress.peak_memory or 0) or None
            header = {"progress": asdict(self.progress), "sampler": sampler}
            write_arrays(self.folder / "checkpoint.npz", header, self.recogniser.state())

    def _write_metrics(self) -> None:
        lines = [json.dumps(metrics) + "\n" for metrics in self.progress.history]
        write_text(self.folder / "metrics.jsonl", "".join(lines))

    def _summary(self) -> dict[str, Any]:
        history, alone = self.progress.history, self.sampler.replace(rank=0, world_size=1)
        repeats = batching.measure(alone.lengths, alone, epochs=REPEAT_RATE_EPOCHS).repeat_rate
        total = history[-1]["elapsed"]
        return {
            "strategy": self.sampler.spec,
            "padding": statistics.mean(each["padding"] for each in history),
            "repeat_rate": repeats,
            "seconds_per_epoch": statistics.median(each["seconds"] for each in history),
            "time_shares": {k: sum(each[k] for each in history) / total for k in TIME_SHARES},
            "peak_memory": self.progress.peak_memory,
            "best_epoch": self._best()["epoch"],
            "too_short": len(self.data.too_short),
            "world_size": self.ranks.world_size,
            "history": history,
        }


def _process_memory() -> int:
    if sys.platform == "win32":
        return 0
    import resource

    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak if sys.platform == "darwin" else peak * 1024
