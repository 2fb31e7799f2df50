import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st

import batching
from batching import Windows


@given(
    frames=st.lists(st.integers(0, 900), min_size=1, max_size=5),
    size=st.integers(2, 300),
    share=st.floats(0, 0.9),
    rate=st.sampled_from([1, 1, 12.5, 100]),
)
def test_pieces_cover_each_item_and_an_identity_model_gives_it_back(frames, size, share, rate):
    lengths, overlap = np.array(frames) / rate, int(share * size) / rate
    size = (size if rate == 1 else size + 20) / rate
    windows = Windows(lengths, size, overlap)
    assert (windows.lengths <= size).all()
    for item, length in enumerate(lengths):
        starts, stops = (x[windows.items == item] for x in (windows.starts, windows.stops))
        assert (starts[0], stops[-1]) == (0, length) and (len(starts) == 1) == (length <= size)
        assert stops[:-1] - starts[1:] == pytest.approx(overlap)
        assert np.ptp(stops - starts) <= 1 + 1e-9
    dataset = [np.arange(count) for count in frames]
    pieces = windows.wrap(dataset, per_unit=rate)
    joined = windows.join([pieces[number] for number in range(len(pieces))], per_unit=rate)
    assert [each.tolist() for each in joined] == [each.tolist() for each in dataset]


def test_a_model_that_shortens_time_gives_one_frame_for_each():
    windows, item = Windows([1000], size=300, overlap=40), np.arange(1000)
    (joined,) = windows.join([piece[::4] for piece in windows.wrap([item])])
    assert len(joined) == pytest.approx(250, abs=1) and np.abs(np.diff(joined) - 4).max() < 4


def test_only_fields_as_long_as_the_item_are_cut():
    item = {"ids": list(range(9)), "pair": (np.arange(9), 3), "name": "nine char", "few": [1, 2]}
    piece = Windows([9], size=5).wrap([item])[1]
    assert piece["ids"] == piece["pair"][0].tolist() == [4, 5, 6, 7, 8]
    assert (piece["pair"][1], piece["name"], piece["few"]) == (3, "nine char", [1, 2])


def test_only_the_pieces_part_of_a_file_is_read(tmp_path, monkeypatch):
    samples = np.random.RandomState(0).uniform(-1, 1, 80_123).astype("float32")
    soundfile.write(path := tmp_path / "long.wav", samples, 8000, "FLOAT")
    corpus, reads, read = batching.read_corpus(tmp_path), [], soundfile.SoundFile.read

    def counted(*arguments, **options):
        reads.append(len(block := read(*arguments, **options)))
        return block

    monkeypatch.setattr(soundfile.SoundFile, "read", counted)
    windows = Windows(corpus.lengths, size=3, overlap=0.5)
    for dataset in corpus, [path]:
        assert np.array_equal(*windows.join(list(windows.wrap(dataset))), samples)
    assert len(reads) == 8 and max(reads) <= 24_000


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda: Windows([9], 4, 4), "overlap must be below"),
        (lambda: Windows([9], 4).wrap([]), "the dataset has 0 entries"),
        (lambda: Windows([9], 4).wrap([np.ones(900)])[0], "give per_unit"),
        (lambda: Windows([9], 4).join([[1]]), "3 pieces, but 1 outputs"),
    ],
)
def test_refusals(use, message):
    with pytest.raises(ValueError, match=message):
        use()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("hop", [160, 320, 512, 1280])
@pytest.mark.parametrize("unit", [1, 16000])
def test_no_frame_is_lost_where_a_convolution_shortens_every_piece(hop, unit):
    windows = Windows([3600 * unit], size=30 * unit, overlap=2 * unit)
    edges = np.rint(np.stack([windows.starts, windows.stops], 1) * 16000 / unit).astype(int)
    outputs = [np.arange(start, stop - 399, hop) for start, stop in edges]  # each frame's start
    unclear = unit > 1 and hop > 320  # a hop of one sample more would explain the sizes too
    if unclear:
        with pytest.raises(ValueError, match="give per_unit"):
            windows.join(outputs)
    rate = 16000 / unit / hop if unclear else None
    (joined,) = windows.join(outputs, per_unit=rate)
    assert np.abs(joined - hop * np.arange(len(joined))).max() <= hop


@pytest.mark.parametrize("seconds", [3600, 3600.5])
@pytest.mark.parametrize(
    ("sample_rate", "window", "hop"),
    [(16000, 400, 441), (16000, 400, 300), (22050, 1024, 512), (22050, 0, 256), (44100, 0, 2048)],
)
def test_an_unusual_frame_rate_is_asked_for(seconds, sample_rate, window, hop):
    windows = Windows([seconds], size=30, overlap=2)
    edges = np.rint(np.stack([windows.starts, windows.stops], 1) * sample_rate).astype(int)
    outputs = [np.arange(start, stop - window + 1, hop) for start, stop in edges]
    with pytest.raises(ValueError, match="give per_unit"):
        windows.join(outputs)
    (joined,) = windows.join(outputs, per_unit=sample_rate / hop)
    assert np.abs(joined - hop * np.arange(len(joined))).max() <= hop


def test_pieces_that_do_not_overlap_need_no_rate():
    assert Windows([9.5], size=4).join([[1] * 7, [2] * 7, [3] * 6]) == [[1] * 7 + [2] * 7 + [3] * 6]
