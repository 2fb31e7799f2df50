"""What must hold in both frameworks. Each framework's test file inherits these."""

import json
import re
from itertools import product
from unittest.mock import Mock

import numpy as np
import pytest
import soundfile

from batching.recipes import Transcriber
from batching.recipes.config import Model
from batching.recipes.corpora.digits import Digits
from batching.recipes.data.inputs import pad
from batching.recipes.decoding.score import score
from batching.recipes.files import read_arrays
from batching.recipes.models import Batch, load_framework
from batching.recipes.models.trained import TrainedModel
from batching.recipes.models.weights import initial_weights
from batching.recipes.stages.train import Trainer
from batching.timing import CostModel
from tests.corpora.trees import write_audio
from tests.recipes.support import TINY, TINY_DATA, results_of, run, settings, step_log
from tests.support import ROOT

PLAIN = Model(layers=2, hidden=8)
FULL = Model(layers=2, hidden=4, stack=4, channels=3, blocks=2, normalise=True)
# Odd stacks and single parts take other paths than the full model does.
MODELS = {
    "plain": PLAIN,
    "full": FULL,
    "stack 3": Model(layers=1, hidden=4, stack=3, channels=2),
    "stack 2": Model(layers=1, hidden=4, stack=2, channels=2, blocks=1),
    "normalised": Model(layers=1, hidden=4, normalise=True),
}
INPUTS = 24
CONVOLUTIONS = settings("model.channels=2", "model.blocks=1", "model.normalise=true")


def example_weights(model=PLAIN):
    weights = initial_weights(model, inputs=INPUTS, outputs=5, seed=1)
    random = np.random.RandomState(0)  # biases too, so that a mix-up of two would show
    return {k: v + random.normal(0, 0.1, v.shape).astype("float32") for k, v in weights.items()}


def example_batch(rows=range(4)):
    """The labels have a repeat, none at all, and just as many as the frames allow."""
    random = np.random.RandomState(0)
    features = [random.normal(size=(n, INPUTS)).astype("float32") for n in (7, 19, 4, 3)]
    labels = [np.array(each, "int32") for each in ([1, 1, 4], [2, 3, 4, 1], [], [4, 4])]
    return Batch(*pad([features[i] for i in rows]), *pad([labels[i] for i in rows]))


def trajectories(framework):
    """For each model: losses, and Adam's means of the gradients after a clipped and a free step."""
    found = {}
    for name, model in MODELS.items():
        recogniser = load_framework(framework).Recogniser(example_weights(model), clip=1.0)
        result = {"losses": recogniser.losses(example_batch())}
        for weight in (1.0, 0.01):
            recogniser.step(example_batch(), weight, learning_rate=0.01)
        result["later_losses"] = recogniser.losses(example_batch())
        result |= {k: v for k, v in recogniser.state().items() if k.startswith("mean/")}
        found |= {f"{name}: {key}": values for key, values in result.items()}
    return found


def gradient_of(recogniser):
    """A tenth of the gradient, after a first step."""
    means = [v for k, v in recogniser.state().items() if k.startswith("mean/")]
    return np.concatenate(means, axis=None)


class FrameworkChecks:
    framework: str

    def recogniser(self, model=PLAIN, **options):
        return load_framework(self.framework).Recogniser(example_weights(model), **options)

    @pytest.mark.slow
    def test_the_step_can_be_timed_and_sized_without_training(self, tmp_path, capsys):
        flags = ["--calibrate", tmp_path / "cost.json", "--find-budget", 10**10]
        assert (
            run("digits", *TINY, *flags, "--framework", self.framework, "--output", tmp_path) == 0
        )
        assert CostModel.load(tmp_path / "cost.json").unit == "seconds"
        assert re.search(r"take [\d,]+ MB at --budget \d", capsys.readouterr().out)
        assert not list(tmp_path.glob("train-*"))

    @pytest.mark.parametrize("model", MODELS)
    def test_output_and_loss_do_not_depend_on_batch_mates_or_padding(self, model):
        recogniser, batch = self.recogniser(MODELS[model], dropout=0.5), example_batch()
        for features, frames in zip(batch.features, batch.frames, strict=True):
            features[frames:] = 100
        logits, losses = recogniser.logits(*batch[:2]), recogniser.losses(batch)
        assert np.isfinite(losses).all()
        for row, frames in enumerate(batch.frames):
            alone = example_batch([row])
            expected = recogniser.logits(*alone[:2])[0]
            np.testing.assert_allclose(logits[row, :frames], expected, atol=1e-5)
            np.testing.assert_allclose(losses[row], recogniser.losses(alone)[0], rtol=1e-5)

    @pytest.mark.parametrize("model", ["plain", "full"])
    def test_a_batchs_gradient_is_the_sum_of_its_utterances(self, model):
        def gradient(*batches):
            recogniser = self.recogniser(MODELS[model], clip=1e9)
            for rows in batches[:-1]:
                recogniser.accumulate(example_batch(rows))
            recogniser.step(example_batch(batches[-1]))
            return gradient_of(recogniser)

        whole = gradient(range(4))
        np.testing.assert_allclose(sum(gradient([row]) for row in range(4)), whole, atol=1e-5)
        np.testing.assert_allclose(gradient([0, 3], [2], [1]), whole, atol=1e-5)

    @pytest.mark.parametrize("model", MODELS)
    def test_rows_give_the_losses_and_the_gradient_of_the_padded_batch(self, model):
        padded, packed = (self.recogniser(MODELS[model], clip=1e9) for _ in range(2))
        random = np.random.RandomState(0)
        masks = [random.rand(*shape).astype("float32") for shape in ((4, 19, 1), (4, 1, INPUTS))]
        batch = example_batch()._replace(masks=masks)
        rows = packed.in_rows(batch)
        assert len(rows.features) == 1
        for _ in range(2):  # the second time on changed weights
            np.testing.assert_allclose(packed.losses(rows), padded.losses(batch), rtol=1e-4)
            assert packed.step(rows) == pytest.approx(padded.step(batch), rel=1e-4)
            np.testing.assert_allclose(gradient_of(packed), gradient_of(padded), atol=2e-5)

    @pytest.mark.slow
    def test_packed_trains_as_padded_does_with_less_padding(self, tmp_path):
        flags = ["digits", *TINY, *CONVOLUTIONS, "--framework", self.framework]
        flags += ["--strategy", "random", "--accumulate", 2, "--data", tmp_path / "data"]
        assert run(*flags, "--output", tmp_path / "padded") == 0
        assert run(*flags, "--packed", "--output", tmp_path / "packed") == 0
        padded, packed = results_of(tmp_path / "padded"), results_of(tmp_path / "packed")
        logs = [step_log(tmp_path / name) for name in ("padded", "packed")]
        assert [e["loss"] for e in logs[1]] == pytest.approx([e["loss"] for e in logs[0]], rel=1e-4)
        assert packed["strategy"] == "random+packed"
        assert 0 < packed["padding"] < 0.6 * padded["padding"]
        assert 0 < packed["time_shares"]["computing_padding"] < 2 * packed["padding"]

    def test_every_label_weighs_the_same_under_a_budget(self, tmp_path, monkeypatch):
        recogniser, seen = load_framework(self.framework).Recogniser, []
        step = recogniser.step

        def watched(self, batch, *rest):
            if rest:
                seen.append((len(batch.frames), batch.label_counts.sum(), rest[0]))
                assert len(batch.frames) * batch.features.shape[1] * 0.04 <= 5 + 1e-9
            return step(self, batch, *rest)

        monkeypatch.setattr(recogniser, "step", watched)
        flags = [*TINY, *settings("training.batch_size=none"), "--budget", 5, "--output", tmp_path]
        assert run("digits", *flags, "--framework", self.framework) == 0
        sizes, labels, weights = zip(*seen, strict=True)
        assert len(set(sizes)) > 1
        assert weights == pytest.approx([1 / np.mean(labels)] * len(weights))

    def test_an_own_network_resumes_exactly_and_runs_only_on_request(
        self, tmp_path, monkeypatch, capsys
    ):
        """The network halves the frames, and has dropout and batch normalisation."""
        model = ["--model", f"{ROOT}/tests/recipes/networks/{self.framework}_network.py:Halving"]
        flags = ["digits", *TINY_DATA, "--epochs", 2, "--framework", self.framework, *model]
        flags += ["--checkpoint-seconds", 0, "--data", tmp_path / "data"]
        assert run(*flags, "--output", tmp_path / "whole") == 0
        with monkeypatch.context() as patch:
            patch.setattr(Trainer, "_dev_wer", Mock(side_effect=KeyboardInterrupt))
            assert run(*flags, "--output", tmp_path / "pieces") == 130
        assert run(*flags, "--output", tmp_path / "pieces") == 0
        whole, pieces = (TrainedModel.load(tmp_path / name) for name in ("whole", "pieces"))
        for name, values in whole.weights.items():
            np.testing.assert_allclose(pieces.weights[name], values, atol=1e-6, err_msg=name)
        assert whole.own.stride == 2

        audio = write_audio(tmp_path / "a.wav", 4)
        capsys.readouterr()
        assert run("transcribe", tmp_path / "whole", audio) == 1
        assert "give --model" in capsys.readouterr().err
        assert run("transcribe", tmp_path / "whole", audio, "--window", 2, *model) == 0

    def test_gradients_are_clipped(self):
        recogniser = self.recogniser(clip=0.5)
        recogniser.step(example_batch(), weight=100)
        assert np.linalg.norm(gradient_of(recogniser)) == pytest.approx(0.05, rel=1e-3)

    def test_masks_silence_the_features(self):
        recogniser, batch = self.recogniser(), example_batch()
        masked = batch._replace(masks=[np.zeros((4, 1, INPUTS), "float32")])
        silent = batch._replace(features=0 * batch.features)
        np.testing.assert_allclose(recogniser.losses(masked), recogniser.losses(silent))

    @pytest.mark.slow
    def test_a_run_stopped_anywhere_resumes_to_the_same_weights(
        self, tmp_path, monkeypatch, capsys
    ):
        flags = ["digits", *TINY, "--framework", self.framework, "--set", "model.dropout=0.2"]
        flags += [*CONVOLUTIONS, *settings("training.batch_size=2"), "--accumulate", 2]
        flags += ["--checkpoint-seconds", 0, "--data", tmp_path / "data"]
        assert run(*flags, "--output", tmp_path / "whole") == 0
        recogniser = load_framework(self.framework).Recogniser
        step, left = recogniser.step, []

        def interrupted(*arguments):
            if arguments[2:] and not left.pop():  # rehearsing the worst batches gives no weight
                raise KeyboardInterrupt
            return step(*arguments)

        monkeypatch.setattr(recogniser, "step", interrupted)
        for steps, status in ((2, 130), (2, 130), (1, 130), (0, 0)):  # four steps an epoch
            left[:] = [False] + [True] * steps
            assert run(*flags, "--output", tmp_path / "pieces") == status
            if steps == 1:  # and once between an epoch's last step and its end
                with monkeypatch.context() as patch:
                    patch.setattr(Trainer, "_dev_wer", Mock(side_effect=KeyboardInterrupt))
                    left[:] = [False, True, True, True]
                    assert run(*flags, "--output", tmp_path / "pieces") == 130
        assert left == [False]
        assert "resuming after 1 epochs and 1 steps" in capsys.readouterr().out
        whole, pieces = (
            read_arrays(next(tmp_path.glob(f"{name}/train-*/checkpoint.npz")))
            for name in ("whole", "pieces")
        )
        for name, values in whole[1].items():
            np.testing.assert_allclose(pieces[1][name], values, atol=1e-6, err_msg=name)
        losses = [[e["loss"] for e in each[0]["progress"]["history"]] for each in (whole, pieces)]
        assert losses[1] == pytest.approx(losses[0])
        logs = [step_log(tmp_path / name) for name in ("whole", "pieces")]
        assert [(e["epoch"], e["step"]) for e in logs[1]] == list(product((1, 2), (1, 2, 3, 4)))
        assert [e["loss"] for e in logs[1]] == pytest.approx([e["loss"] for e in logs[0]])

    @pytest.mark.slow
    def test_it_learns_and_transcribes(self, tmp_path, capsys):
        small = ["data.train_strings=480", "data.dev_strings=30", "data.test_strings=30"]
        small += ["data.longest=3", "data.lowest_snr=20", "model.layers=1"]
        flags = settings(*small)
        flags += ["--set", "training.learning_rate=0.015", "--framework", self.framework]
        assert run("digits", *flags, "--epochs", 6, "--output", tmp_path) == 0
        assert "synthetic" in capsys.readouterr().out
        results = results_of(tmp_path)
        assert results["wer"] < 0.15
        assert 0 < results["padding"] < 0.1 and results["seconds_per_epoch"] > 0
        assert sum(results["time_shares"].values()) == pytest.approx(1)
        log = [json.loads(line) for line in (tmp_path / "metrics.jsonl").read_text().splitlines()]
        assert [each["epoch"] for each in log] == [1, 2, 3, 4, 5, 6]
        assert results["dev_wer"] == min(each["dev_wer"] for each in log)

        test = Digits(1, 1, 8, longest=3, lowest_snr=20).read(None)["test"]
        paths = [tmp_path / f"{index}.flac" for index in range(8)]
        for index, path in enumerate(paths):  # in stereo, and at another rate than the model's
            soundfile.write(path, np.tile(test.load_audio(index, 22050)[:, None], 2), 22050)
        assert run("transcribe", tmp_path, *paths) == 0
        lines = capsys.readouterr().out.splitlines()
        assert len(set(lines) & {f"{p}\t{t}" for p, t in zip(paths, test.texts, strict=True)}) >= 6

        # The words of a long recording fall within the strings that they were said in.
        strings = [test.load_audio(index, 8000) for index in range(8)]
        ends = np.cumsum([len(each) for each in strings]) / 8000
        whole = Transcriber(tmp_path, window=3).transcribe(np.concatenate(strings), 8000)
        heard = [[] for _ in strings]
        for word in whole.words:
            heard[np.searchsorted(ends, word.start)].append(word.text)
        assert ends[-1] > 6 and score(test.texts, list(map(" ".join, heard)))["wer"] < 0.3

    @pytest.mark.slow
    def test_the_way_of_feeding_changes_nothing(self, tmp_path):
        flags = ["digits", *TINY, "--framework", self.framework, "--data", tmp_path / "data"]
        losses = []
        for number, extra in enumerate([[], *self.feeds(tmp_path)]):
            assert run(*flags, *extra, "--output", tmp_path / str(number)) == 0
            losses.append([each["loss"] for each in results_of(tmp_path / str(number))["history"]])
            assert losses[-1] == pytest.approx(losses[0], rel=1e-5), extra

    def feeds(self, tmp_path):
        return [["--workers", 1]]
