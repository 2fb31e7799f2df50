"""A tree in CHiME-4's layout, trained once and scored on several versions of its audio."""

import csv
import hashlib
import re
import shutil

import jiwer
import numpy as np
import pytest
import soundfile

import batching
from batching.recipes.corpora import chime4
from batching.recipes.corpora.sets import read_sets
from batching.recipes.models.trained import TrainedModel
from tests.corpora.trees import chime4_tree, write_audio
from tests.recipes.support import SMALL_MODEL, results_of, run, settings
from tests.support import need

need("torch")
pytestmark = pytest.mark.slow
VERSIONS = ("beamformit", "mvdr", "masks")
# A model that has learnt nothing writes other letters for any other audio.
UNLEARNT = settings("data.check_counts=false", "model.stack=2", "training.learning_rate=1e-6")


def fill_with_noise(paths, seed, like=None):
    """Each file gets its own length, or that of the one in its place in ``like``."""
    random = np.random.RandomState(seed)
    for path, model in zip(paths, like or paths, strict=True):
        frames = soundfile.info(model).frames
        path.parent.mkdir(parents=True, exist_ok=True)
        soundfile.write(path, random.uniform(-0.5, 0.5, frames), 16000)


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    """A folder with the corpus, a finished run in ``out``, and the `VERSIONS` in ``enhanced``."""
    root = tmp_path_factory.mktemp("chime4")
    chime4_tree(root / "CHiME4")
    audio = root / "CHiME4/data/audio/16kHz"
    fill_with_noise(sorted(audio.glob("*/[de]t05_*_*/*.wav")), 0)
    track = sorted(audio.glob("*track/*/*.wav"))
    names = [path.relative_to(path.parents[1]) for path in track]
    for seed, version in enumerate(VERSIONS, 1):
        fill_with_noise([root / "enhanced" / version / name for name in names], seed, track)
    assert train(root, root / "out", *UNLEARNT) == 0
    return root


def train(root, output, *flags):
    return run("chime4", "--corpus", root / "CHiME4", "--output", output, *SMALL_MODEL, *flags)


def table(path):
    with open(path, newline="") as file:
        return list(csv.DictReader(file, delimiter="\t"))


def heard_in(folder):
    return {row["id"]: row["hypothesis"] for row in table(folder / "hypotheses.tsv")}


def one_by_one(root, folder, suffix=".wav"):
    """The words of each file in a folder, under the id that its name and place give it."""
    model = TrainedModel.load(root / "out")
    recogniser = model.recogniser("torch")
    return {
        f"{path.name.removesuffix(suffix)}_{path.parent.name[-4:].upper()}": chime4.as_scored(
            model.transcribe(recogniser, path)
        )
        for path in folder.glob(f"[de]t05_*_*/*{suffix}")
    }


def score(root, capsys, audio, *flags):
    assert run("score", root / "out", audio, *flags) == 0
    printed = capsys.readouterr().out
    return printed, root / printed.splitlines()[-1].removeprefix("results: ").rpartition("/")[0]


def test_the_run_is_scored_by_set_and_environment(root, tmp_path, capsys):
    assert train(root, tmp_path) == 1
    assert "tr05_real has 4 utterances, not 1,600" in capsys.readouterr().err
    results = results_of(root / "out")
    assert list(results["sets"]) == ["dev_real", "dev_simu", "test_real", "test_simu"]
    for each in results["sets"].values():
        assert list(each["groups"]) == ["BUS", "CAF", "PED", "STR"]
        assert each["words"] == sum(group["words"] for group in each["groups"].values()) == 11
    track = root / "CHiME4/data/audio/16kHz/isolated_1ch_track"
    assert heard_in(root / "out") == one_by_one(root, track)
    assert results["audio"]["folder"] == "CHiME4"


def test_each_version_is_the_one_that_is_read(root, capsys):
    heard = [heard_in(root / "out")]
    for version in VERSIONS:
        audio = root / "enhanced" / version
        _, folder = score(root, capsys, audio)
        heard.append(heard_in(folder))
        assert heard[-1] == one_by_one(root, audio)
        assert results_of(folder)["audio"]["folder"] == version
        recorded = {row["path"]: row["sha256"] for row in table(folder / "audio.tsv")}
        assert recorded == {
            str(path): hashlib.sha256(path.read_bytes()).hexdigest()[:16]
            for path in audio.glob("*/*.wav")
        }
    assert all(len({each[key] for each in heard}) == 4 for key in heard[0])


def test_the_table_and_the_listing_have_the_scoring_librarys_figures(root, capsys):
    printed, folder = score(root, capsys, root / "enhanced/mvdr")
    rows = table(folder / "hypotheses.tsv")
    assert "Dev real  Dev simu  Eval real  Eval simu" in printed
    for title in ("BUS", "CAF", "PED", "STR", "All", "All, CER"):
        expected = []
        for name in chime4.SCORED_SETS:
            chosen = [r for r in rows if r["set"] == name and title.partition("All")[0] in r["id"]]
            texts = [row["reference"] for row in chosen], [row["hypothesis"] for row in chosen]
            expected.append(f"{100 * (jiwer.cer if 'CER' in title else jiwer.wer)(*texts):.2f}")
        assert re.search(rf"(?m)^{title} +{' +'.join(expected)}$", printed), title
    blocks = (folder / "errors.txt").read_text().strip().split("\n\n")
    for row, block in zip(rows, blocks, strict=True):
        title, said, _, marks = block.splitlines()
        assert title.startswith(f"{row['set']} {row['id']}: {len(marks.split())} wrong")
        assert said.replace("*", "").split()[1:] == row["reference"].split()


def test_two_versions_are_compared_in_pairs(root, capsys):
    first, second = (root / "enhanced" / version for version in VERSIONS[:2])
    _, baseline = score(root, capsys, first)
    printed, folder = score(root, capsys, second, "--against", first)
    assert score(root, capsys, second, "--against", baseline)[0].endswith(printed[-300:])
    assert f"less the WER on {first.name}" in printed
    ours, theirs = (results_of(each)["sets"]["test_simu"]["wer"] for each in (folder, baseline))
    found = re.search(r"Eval simu: (\S+) points \((\S+) to (\S+)\)", printed).groups()
    mean, low, high = map(float, found)
    assert low <= mean <= high and mean == pytest.approx(100 * (ours - theirs), abs=0.01)
    assert "(+0.00 to +0.00)" in score(root, capsys, first, "--against", first)[0]


def test_audio_that_is_enhanced_anew_is_read_anew_and_a_missing_file_is_an_error(
    root, tmp_path, capsys
):
    audio = shutil.copytree(root / "enhanced/mvdr", tmp_path / "mine")
    _, first = score(root, capsys, audio)
    assert "already done" in score(root, capsys, audio)[0]
    fill_with_noise(sorted(audio.glob("et05_bus_real/*")), 9)
    _, second = score(root, capsys, audio)
    assert heard_in(first) != heard_in(second) == one_by_one(root, audio)

    (gone,) = audio.glob("et05_caf_simu/*")
    gone.unlink()
    transcribe = ["transcribe", root / "out", root / "CHiME4", "--split", "et05_simu"]
    for words in (["score", root / "out", audio], [*transcribe, "--audio-root", audio]):
        assert run(*words) == 1
        assert f"et05_caf_simu/{gone.name}" in capsys.readouterr().err
    _, part = score(root, capsys, audio, "--sets", "dev_real,test_real")
    assert list(results_of(part)["sets"]) == ["dev_real", "test_real"]


def test_transcribe_reads_the_runs_track_or_what_the_flags_name(root, capsys):
    def heard(*flags):
        assert run("transcribe", root / "out", root / "CHiME4", "--split", "[de]t05*", *flags) == 0
        printed = capsys.readouterr()
        rows = csv.reader(printed.out.splitlines(), delimiter="\t")
        return {key: chime4.as_scored(text) for key, text in rows}, printed.err

    own, figures = heard()
    assert own == heard_in(root / "out") and "of 44 words" in figures
    isolated = root / "CHiME4/data/audio/16kHz/isolated"
    assert heard("--channels", 3)[0] == one_by_one(root, isolated, ".CH3.wav")
    enhanced = root / "enhanced/masks"
    assert heard("--audio-root", enhanced)[0] == one_by_one(root, enhanced)


def test_a_moved_copy_of_the_channels_is_read_from_any_of_its_folders(root, tmp_path):
    moved = shutil.copytree(root / "CHiME4", tmp_path / "CHiME4")
    isolated = moved / "data/audio/16kHz/isolated"
    for top in (isolated, isolated.parent, moved, tmp_path):
        corpus = batching.read_corpus(root / "CHiME4", split="dt05_real", audio_root=top)
        assert re.fullmatch(rf"{isolated}/dt05_bus_real/\w+\.CH5\.wav", corpus.locate_audio(0).path)


def test_other_channels_and_added_folders_are_only_decoded(root, tmp_path, capsys):
    shutil.copytree(root / "CHiME4", tmp_path / "CHiME4")
    output, audio = tmp_path / "out", tmp_path / "CHiME4/data/audio/16kHz"
    assert train(tmp_path, output, *UNLEARNT, *settings("data.test_channels=all")) == 0
    assert run("score", output, root / "enhanced/mvdr") == 0
    assert "own audio, channels all" in capsys.readouterr().out
    shutil.copytree(root / "enhanced", audio / "enhanced")
    assert train(tmp_path, output, *UNLEARNT, *settings("data.test_channels=2")) == 0
    assert "train: already done" in capsys.readouterr().out
    assert len(list(output.glob("data/*/train.f16"))) == 1
    assert heard_in(output) == one_by_one(root, audio / "isolated", ".CH2.wav")
    # Which channels were tested first has left no trace in the model.
    assert results_of(output)["history"][0]["dev_wer"] == results_of(root / "out")["dev_wer"]


@pytest.mark.parametrize(
    ("training", "test", "sizes"),
    [("all", "1ch", (48, 4)), ("5", "5", (8, 4)), ("1,3", "all", (16, 24))],
)
def test_a_complete_copy_passes_the_check_with_any_channels(
    root, monkeypatch, training, test, sizes
):
    monkeypatch.setattr(chime4, "CHIME4_COUNTS", dict.fromkeys(chime4.CHIME4_COUNTS, 4))
    sets = chime4.Chime4(training, test).read(root / "CHiME4")
    assert (len(sets["train"].ids), len(sets["test_real"].ids)) == sizes


def test_a_copy_without_its_simulated_training_set_is_refused(tmp_path):
    chime4_tree(tmp_path)
    (tmp_path / "data/annotations/tr05_simu.json").unlink()
    with pytest.raises(ValueError, match="tr05_simu"):
        chime4.Chime4().read(tmp_path)


@pytest.mark.parametrize(
    ("written", "scored"),
    [
        (
            r"six \%PERCENT one \.POINT two \-\-DASH \.PERIOD",
            "SIX PERCENT ONE POINT TWO -DASH .PERIOD",
        ),
        (r"[tongue_click] Mr\. Smith\'s . ~ <rose> fell", "MR. SMITH'S ROSE FELL"),
        ("[<door_slam] a [cough>] [ring/] b [/ring] c[noise]", "A B"),
        ("<NOISE> a <SPOKEN_NOISE> b <UNK>", "A B"),
        (r"*shares* fou(rteen)- \"QUOTE", '*SHARES* FOU(RTEEN)- "QUOTE'),
    ],
)
def test_texts_are_scored_as_kaldis_baseline_does(written, scored):
    assert chime4.as_scored(written) == chime4.as_scored(scored) == scored


def test_a_second_corpus_is_trained_on_in_the_challenges_spelling(root, tmp_path):
    write_audio(tmp_path / "clean.wav", 0.75)
    (tmp_path / "clean.csv").write_text("path,text\nclean.wav,six %percent\n")
    source = chime4.Chime4(check_counts=False)
    sets, _ = read_sets(source, [root / "CHiME4", tmp_path / "clean.csv"])
    assert len(sets["train"].ids) == 48 + 1
    assert sets["train"].texts[-1] == "SIX PERCENT"
    assert len(sets["train"].load_audio(48, 16000)) == 12000
