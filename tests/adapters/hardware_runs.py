"""Trains one model in each trainer on several kinds of hardware, and saves what came of it.

It is a script of its own, so that the trainers are imported once and each run is a fork.
"""

import gc
import multiprocessing
import os
import signal
import sys
from pathlib import Path

import accelerate
import lightning
import torch
from transformers.trainer_utils import get_last_checkpoint

import batching
import batching.accelerate
import batching.lightning
import batching.transformers
from tests.adapters.model import Model, optimizer_of
from tests.adapters.ranks.transformers import tasks
from tests.adapters.support import ITEMS, LENGTHS, loopback

EPOCHS, STEP_SIZE, KILLED_AFTER = 2, 16, 8  # of six steps an epoch
# Each is a list of sittings: processes, accumulation, and the steps after which it is killed.
RUNS = {
    "whole steps": [(1, 1, None)],
    "accumulation": [(1, 4, None)],
    "two processes": [(2, 2, None)],
    "one, then two": [(1, 3, KILLED_AFTER), (2, 1, None)],
    "two, then one": [(2, 2, KILLED_AFTER), (1, 3, None)],
}


def in_lightning(folder, sampler, processes, accumulate, watch):
    class Module(lightning.LightningModule):
        def training_step(self, batch):
            return loader.weight * self.model(*batch)

        def configure_optimizers(self):
            return optimizer_of(self)

    module, last = Module(), folder / "last.ckpt"
    module.model = watch(Model())
    saver = lightning.pytorch.callbacks.ModelCheckpoint(
        folder, "last", every_n_train_steps=1, enable_version_counter=False
    )
    trainer = lightning.Trainer(
        accelerator="cpu",
        devices=processes,
        max_epochs=EPOCHS,
        accumulate_grad_batches=accumulate,
        callbacks=saver,
        logger=False,
        enable_progress_bar=False,
    )
    loader = batching.lightning.Loader(trainer, ITEMS, sampler, new_limits=True)
    trainer.fit(module, loader, ckpt_path=last if last.exists() else None)
    return module


def in_accelerate(folder, sampler, processes, accumulate, watch):
    accelerator = accelerate.Accelerator(cpu=True, gradient_accumulation_steps=accumulate)
    loader = batching.accelerate.Loader(accelerator, ITEMS, sampler, new_limits=True)
    model = watch(Model())
    model, optimizer = accelerator.prepare(model, optimizer_of(model))
    if (folder / "state").exists():
        accelerator.load_state(folder / "state")
    for _ in range(loader.epoch, EPOCHS):
        for batch in loader:
            with accelerator.accumulate(model):
                accelerator.backward(loader.weight * model(*batch))
                optimizer.step()
                optimizer.zero_grad()
            assert accelerator.sync_gradients == loader.ends_step
            if accelerator.sync_gradients:
                accelerator.save_state(folder / "state")
    return model


def in_transformers(folder, sampler, processes, accumulate, watch):
    tasks.WORLD = processes
    options = {"num_train_epochs": EPOCHS, "gradient_accumulation_steps": accumulate}
    args = tasks.arguments(folder, save_strategy="steps", save_steps=KILLED_AFTER, **options)
    model, data = watch(tasks.model_for("classes")), tasks.dataset_for("classes")
    trainer = batching.transformers.Trainer(model, args, tasks.collate, data, batch_sampler=sampler)
    trainer.train(get_last_checkpoint(folder))
    return model


def run_rank(train, folder, sampler, sitting, environment):
    (processes, accumulate, killed_after), seen = sitting, []
    os.environ.update(environment)

    def note(_, args, named):
        if len(seen) == (killed_after or -1) * accumulate:
            torch.save(seen, folder / f"killed{environment.get('RANK', 0)}.seen")
            if processes > 1:
                torch.distributed.barrier()
            os.kill(os.getpid(), signal.SIGKILL)
        seen.append((args[0][1] if args else named["input_ids"][:, 0]).tolist())

    def watch(model):
        model.register_forward_pre_hook(note, with_kwargs=True)
        return model

    model = train(folder, sampler, processes, accumulate, watch)
    torch.save(seen, folder / f"finished{environment.get('RANK', 0)}.seen")
    torch.save(tasks.weights_of(model), folder / f"weights{environment.get('RANK', 0)}.pt")
    if processes > 1:
        torch.distributed.barrier()


def run(train, folder, sampler, sittings):
    folder.mkdir(parents=True)
    for sitting in sittings:
        group = loopback() | dict.fromkeys(["WORLD_SIZE", "LOCAL_WORLD_SIZE"], "2")
        group |= {"TORCHELASTIC_RUN_ID": "test", "GROUP_RANK": "0"}
        pair = [group | {"RANK": rank, "LOCAL_RANK": rank} for rank in "01"]
        ranks = [
            multiprocessing.get_context("fork").Process(
                target=run_rank, args=(train, folder, sampler, sitting, environment), daemon=True
            )
            for environment in (pair if sitting[0] == 2 else [{}])
        ]
        for process in ranks:
            process.start()
        for process in ranks:
            process.join(120)
            assert process.exitcode == (-signal.SIGKILL if sitting[2] else 0), (folder, sitting)


if __name__ == "__main__":
    tasks.model_for("classes")  # imports its module, once for all runs
    gc.freeze()
    for train in in_lightning, in_accelerate, in_transformers:
        if train is in_transformers and torch.__version__ < "2.6":
            continue
        root = Path(sys.argv[1], train.__name__)
        for name, sittings in RUNS.items():
            run(train, root / name, batching.StepBatchSampler(LENGTHS, STEP_SIZE), sittings)
        budgeted = batching.AlternatedBatchSampler(LENGTHS, budget=100)
        run(train, root / "budget", budgeted, [(1, 2, KILLED_AFTER), (2, 4, None)])
