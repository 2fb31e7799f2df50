"""The scripts of examples/, with tiny random models on a corpus in AN4's layout."""

import json
import runpy
import string
import sys

import pytest

from tests.corpora.trees import sphinx_tree
from tests.support import ROOT, need

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]
BASELINES = [[], ["--baseline=stock"], ["--baseline=group_by_length"]]


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    folder = tmp_path_factory.mktemp("an4")
    return folder, sphinx_tree(folder, speakers=(6, 4))


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return saved_model(tmp_path_factory.mktemp("model"), "group")


def saved_model(folder, norm):
    """With the norm "layer" it takes an attention mask, and with "group" it reads its padding."""
    transformers = need("transformers")
    tokens = ["<pad>", "<s>", "</s>", "<unk>", "|", *string.ascii_uppercase]
    (folder / "vocab.json").write_text(json.dumps({token: n for n, token in enumerate(tokens)}))
    tokenizer = transformers.Wav2Vec2CTCTokenizer(str(folder / "vocab.json"), do_lower_case=True)
    extractor = transformers.Wav2Vec2FeatureExtractor(return_attention_mask=norm == "layer")
    transformers.Wav2Vec2Processor(extractor, tokenizer).save_pretrained(folder)
    sizes = {"hidden_size": 16, "intermediate_size": 8, "vocab_size": len(tokens)}
    sizes |= {"num_hidden_layers": 1, "num_attention_heads": 1, "num_conv_pos_embeddings": 4}
    config = transformers.Wav2Vec2Config(
        conv_dim=[4], conv_stride=[160], conv_kernel=[160], feat_extract_norm=norm, **sizes
    )
    transformers.Wav2Vec2ForCTC(config).save_pretrained(folder)
    return f"--model={folder}"


@pytest.fixture
def run(corpus, monkeypatch):
    def run(script, *arguments):
        monkeypatch.setattr(sys, "argv", [script, str(corpus[0]), "--budget=3", *arguments])
        return runpy.run_path(str(ROOT / "examples" / script), run_name="__main__")

    monkeypatch.setattr("os.environ", dict(sys.modules["os"].environ))  # trainers write to it
    return run


@pytest.mark.parametrize("baseline", BASELINES)
def test_fine_tuning_trains_scores_and_resumes(run, model, baseline, tmp_path, capsys):
    options = model, f"--output={tmp_path}", *baseline
    state = run("finetune_wav2vec2.py", *options, "--epochs=1")["trainer"].state
    assert state.epoch == 1 and "word error rate" in capsys.readouterr().out
    if not baseline:
        later = run("finetune_wav2vec2.py", *options, "--epochs=2", "--budget=6")["trainer"].state
        assert later.epoch == 2 and state.global_step < later.global_step < 2 * state.global_step


def test_a_baseline_does_not_resume_another_run(run, model, tmp_path):
    options = model, f"--output={tmp_path}", "--epochs=1"
    run("finetune_wav2vec2.py", *options)
    for size in 2, 6:
        names = run("finetune_wav2vec2.py", *options, "--baseline=stock", f"--batch-size={size}")
        assert names["trainer"].state.global_step == len(names["train_set"]) // size


@pytest.mark.parametrize("baseline", BASELINES)
def test_the_lightning_recogniser_trains_and_validates(run, baseline, tmp_path, capsys):
    need("lightning")
    options = f"--output={tmp_path}", "--epochs=2", "--width=4", *baseline
    assert run("lightning_recogniser.py", *options)["trainer"].current_epoch == 2
    assert "character error rate" in capsys.readouterr().out


@pytest.mark.parametrize("norm", ["group", "layer"])
def test_each_clip_gets_its_own_text_in_the_corpus_order(run, corpus, norm, tmp_path, capsys):
    def transcribe(*options):
        batches = run("transcribe.py", model, "--split=test", *options)["batches"]
        return [line.split("\t") for line in capsys.readouterr().out.splitlines()], batches

    model = saved_model(tmp_path, norm)
    alone, _ = transcribe("--baseline=group_by_length", "--batch-size=1")
    assert [name for name, _ in alone] == [name for name in corpus[1] if "-te" in name]
    texts, batches = transcribe("--budget=30")
    assert texts == alone
    assert (len(batches) < len(alone)) == (norm == "layer")
