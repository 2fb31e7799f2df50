"""Manifests that Lhotse wrote, against what Lhotse makes of them."""

import json

import numpy as np
import pytest

from batching.corpora import CorpusError, read_corpus
from tests.support import need

from ..checks import items, json_lines, read
from ..trees import write_audio


@pytest.fixture
def made():
    lhotse = need("lhotse")
    paths = write_audio("audio/007.wav", 2), write_audio("audio/NO.wav", 3, channels=2)
    recordings = lhotse.RecordingSet.from_recordings(map(lhotse.Recording.from_file, paths))
    segment = lhotse.SupervisionSegment
    supervisions = lhotse.SupervisionSet.from_segments(
        [
            segment("s1", "007", 1.0, 0.5, 0, "two"),
            segment("s0", "007", 0.25, 0.5, 0, "one"),
            segment("s2", "NO", 1.0, 1.25, 1, "three", speaker="bo"),
        ]
    )
    cuts = lhotse.CutSet.from_manifests(recordings, supervisions).to_eager()
    return {"recordings": recordings, "supervisions": supervisions, "cuts": cuts}


def durations(manifest):
    return {item.id: item.duration for item in manifest}


@pytest.mark.slow
@pytest.mark.parametrize("suffix", ["jsonl", "jsonl.gz", "json", "json.gz", "yaml"])
def test_every_kind_in_every_container(made, suffix):
    for kind, manifest in made.items():
        manifest.to_file(f"x_{kind}_train.{suffix}")
    for kind, manifest in made.items():
        corpus = read_corpus(f"x_{kind}_train.{suffix}")
        assert items(corpus) == durations(manifest) and f"Lhotse {kind}" in corpus.describe()
    corpus = read_corpus(".", split="train")
    assert (items(corpus), corpus.texts) == (durations(made["cuts"]), ["one two", "three"])
    assert corpus.labels == {"split": ["train", "train"], "speaker": ["", "bo"]}
    np.testing.assert_array_equal(
        read_corpus(f"x_supervisions_train.{suffix}").load_audio(2),
        made["recordings"]["NO"].load_audio(1, offset=1.0, duration=1.25)[0],
    )


@pytest.mark.slow
def test_cuts_load_the_same_audio(made):
    cuts = made["cuts"].trim_to_supervisions().to_eager()
    cuts.to_file("cuts.jsonl")
    corpus = read_corpus("cuts.jsonl")
    for i, cut in enumerate(cuts):
        np.testing.assert_array_equal(corpus.load_audio(i), cut.load_audio()[0])


@pytest.mark.slow
def test_speed_perturbation(made):
    need("soxr")
    time = np.arange(32000) / 16000
    need("soundfile").write("audio/007.wav", 0.5 * np.sin(2 * np.pi * 200 * time**2), 16000)
    cut = made["cuts"][0].truncate(offset=0.5, duration=1).perturb_speed(1.1)
    audio = read("cuts.jsonl", json_lines(cut.to_dict())).load_audio(0)
    time = (cut.start + np.arange(len(audio)) / 16000) * 1.1
    assert abs(len(audio) - cut.num_samples) <= 1
    np.testing.assert_allclose(audio[99:-99], 0.5 * np.sin(400 * np.pi * time**2)[99:-99], atol=0.1)


@pytest.mark.slow
def test_mixed_and_padded_cuts(made):
    first, second, third = made["cuts"].trim_to_supervisions()
    cuts = [first.mix(third, offset_other_by=0.3, snr=10), second.pad(duration=4)]
    cuts.append(cuts[0].append(cuts[1]))
    need("lhotse").CutSet.from_cuts(cuts).to_file("cuts.jsonl.gz")
    corpus = read_corpus("cuts.jsonl.gz")
    assert corpus.lengths.tolist() == pytest.approx([cut.duration for cut in cuts])
    assert corpus.texts[0] == f"{first.supervisions[0].text} three"
    with pytest.raises(CorpusError, match="line 1: no audio to load: only Lhotse"):
        corpus.load_audio(0)


@pytest.mark.parametrize(("mute", "length"), [((0, 0), 6), ((0, 1), 3), ((1, 1), 6)])
def test_nested_and_muted_tracks(mute, length):
    inner = {"tracks": [{"cut": {"duration": 2}, "offset": 1}]}
    tracks = [{"cut": inner}, {"cut": {"duration": 5}, "offset": 1}]
    tracks = [track | {"mute": bool(flag)} for track, flag in zip(tracks, mute, strict=True)]
    cut = {"id": "a", "tracks": tracks, "type": "MixedCut"}
    assert items(read("a.json", json.dumps(cut))) == {"a": length}


@pytest.mark.slow
def test_a_kaldi_directory_that_lhotse_wrote(made):
    need("lhotse.kaldi").export_to_kaldi(made["recordings"], made["supervisions"], "data")
    corpus = read_corpus("data")
    assert items(corpus) == {"s0-0": 0.5, "s1-0": 0.5, "s2-1": 1.25}  # it appends the channel
    assert dict(zip(corpus.ids, corpus.texts, strict=True))["s2-1"] == "three"
