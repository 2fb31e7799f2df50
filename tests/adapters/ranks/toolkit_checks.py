"""The guide's examples for NeMo and ESPnet, with tiny models. Both are too large for the dev set.

Install either, and name this file to pytest. The branches for torchrun have not been run yet.
"""

import json
import string
import sys
from importlib.util import find_spec
from unittest.mock import MagicMock

import pytest

import batching
from tests.adapters.model import everyone, torch
from tests.adapters.support import RANK, WORLD, Crash, Seen, example, expected, flat
from tests.corpora.trees import write, write_audio
from tests.support import need

RATE = 16000
SECONDS = [0.3 + 0.01 * (7 * index % 40) for index in range(40)]  # no two are equal
EVERY_ITEM = list(range(len(SECONDS)))


@pytest.fixture
def clips(folder):
    paths = [folder / f"{index}.wav" for index in EVERY_ITEM]
    if RANK == 0:
        for path, seconds in zip(paths, SECONDS, strict=True):
            write_audio(path, seconds)
    everyone(None)
    return paths


def items_of(samples):
    """The items that have these numbers of samples."""
    return [SECONDS.index(min(SECONDS, key=lambda s: abs(s * RATE - n))) for n in samples.tolist()]


def of_all_ranks(batches):
    return flat(batch for own in everyone(list(batches)) for batch in own)


def new_nemo_model(manifest, limit=None, **options):
    models = need("nemo.collections.asr.models")
    lightning = need("lightning.pytorch")
    modules = "nemo.collections.asr.modules"
    block = {"filters": 4, "repeat": 1, "kernel": [1], "stride": [1], "dilation": [1]}
    block |= {"dropout": 0.0, "residual": False}
    labels = list(string.ascii_lowercase)
    data = {"manifest_filepath": str(manifest), "sample_rate": RATE, "labels": labels}
    config = {
        "train_ds": data | {"batch_size": 4, "shuffle": True},
        "preprocessor": {"_target_": f"{modules}.AudioToMelSpectrogramPreprocessor"},
        "encoder": {"_target_": f"{modules}.ConvASREncoder", "feat_in": 64, "jasper": [block]},
        "decoder": {"_target_": f"{modules}.ConvASRDecoder", "feat_in": 4, "vocabulary": labels},
        "optim": {"name": "sgd", "lr": 0.01, "sched": {"name": "CosineAnnealing"}},
    }
    config["encoder"]["activation"] = "relu"
    config["decoder"]["num_classes"] = len(labels)
    seen = Seen(limit)

    class Noting(lightning.Callback):
        def on_train_batch_start(self, trainer, module, batch, number):
            seen.note(items_of(batch[1]))

    saving = lightning.callbacks.ModelCheckpoint(manifest.parent, "latest", every_n_train_steps=1)
    options |= {"accelerator": "cpu", "devices": WORLD, "logger": False}
    trainer = lightning.Trainer(callbacks=[Noting(), saving], **options)
    model = models.EncDecCTCModel(need("omegaconf").OmegaConf.create(config), trainer)
    return model, trainer, seen


@pytest.fixture
def manifest(clips, folder):
    if RANK == 0:
        rows = [
            {"audio_filepath": str(path), "duration": seconds, "text": "ab"}
            for path, seconds in zip(clips, SECONDS, strict=True)
        ]
        write(folder / "train.json", "".join(json.dumps(row) + "\n" for row in rows))
    everyone(None)
    return folder / "train.json"


def test_nemo_trains_on_our_batches_and_resumes(manifest):
    batches = expected(batching.AutoBatchSampler(SECONDS, budget=4), epochs=2)

    def fit(limit=None, checkpoint=None):
        model, trainer, seen = new_nemo_model(manifest, limit, max_steps=len(batches))
        example(
            "toolkits.md", "NeMo", model=model, trainer=trainer, budget=4, checkpoint=checkpoint
        )
        assert trainer.lr_scheduler_configs[0].scheduler.max_steps == len(batches)
        return seen

    with pytest.raises(Crash):
        fit(limit=2)
    everyone(None)
    assert fit(checkpoint=manifest.parent / "latest.ckpt") == batches[2:]
    assert of_all_ranks(batches) == sorted(2 * EVERY_ITEM)


def test_the_example_for_nemo_asks_for_max_steps(manifest):
    model, trainer, _ = new_nemo_model(manifest, max_epochs=1)
    with pytest.raises(ValueError, match="max_steps"):
        example("toolkits.md", "NeMo", model=model, trainer=trainer, budget=4, checkpoint=None)


def test_espnet_trains_on_new_batches_in_each_epoch_and_resumes(clips, tmp_path, monkeypatch):
    if not find_spec("torchaudio"):  # see the Makefile; this model does not use it
        need("transformers.modeling_utils")  # first, so that it does not find the stand-in
        for name in "torchaudio", "torchaudio.compliance", "torchaudio.compliance.kaldi":
            monkeypatch.setitem(sys.modules, name, MagicMock(__spec__=None))
    tasks = need("espnet2.tasks.asr")
    names = example("toolkits.md", "ESPnet")
    samples = [round(seconds * RATE) for seconds in SECONDS]
    columns = {"wav.scp": clips, "text": ["ab"] * len(clips), "speech_shape": samples}
    for name, values in columns.items():
        write(tmp_path / name, "".join(f"u{n:02} {value}\n" for n, value in enumerate(values)))
    write(tmp_path / "tokens", "<blank>\n<unk>\na\nb\n<sos/eos>\n")

    seen = Seen()
    factors = []  # for each batch, what one item's loss is multiplied by
    forward = tasks.ESPnetASRModel.forward

    def noting(model, **batch):
        if model.training:
            seen.note(items_of(batch["speech_lengths"]))
        loss, *others = forward(model, **batch)
        if model.training:
            loss.register_hook(lambda gradient: factors.append(float(gradient) / len(seen[-1])))
        return loss, *others

    monkeypatch.setattr(tasks.ESPnetASRModel, "forward", noting)
    flags = f"""--output_dir {everyone(tmp_path)[0]}/run --token_list {tmp_path}/tokens
        --token_type char --batch_type numel --batch_bins 50000 --accum_grad 2 --num_workers 0
        --encoder_conf num_layers=1 --encoder_conf hidden_size=4 --encoder_conf output_size=4
        --model_conf ctc_weight=1.0 --normalize utterance_mvn --num_att_plot 0
        --use_tensorboard false --use_matplotlib false --resume true"""
    for part in "train", "valid":
        flags += f""" --{part}_shape_file {tmp_path}/speech_shape
            --{part}_data_path_and_name_and_type {tmp_path}/wav.scp,speech,sound
            --{part}_data_path_and_name_and_type {tmp_path}/text,text,text"""
    if WORLD > 1:
        monkeypatch.setattr(torch.distributed, "init_process_group", MagicMock())  # ours runs
        flags += f" --dist_backend gloo --dist_world_size {WORLD} --dist_rank {RANK}"

    for epochs in 1, 2:
        names["Task"].main(cmd=[*flags.split(), f"--max_epoch={epochs}"])
        everyone(None)
    sampler = batching.AutoBatchSampler(samples, budget=50000, accumulate=2)
    assert list(map(sorted, seen)) == list(map(sorted, expected(sampler, epochs=2)))
    assert of_all_ranks(seen) == sorted(2 * EVERY_ITEM)
    steps = len(sampler) / sampler.accumulate
    assert factors == pytest.approx([steps / len(samples)] * len(seen))
