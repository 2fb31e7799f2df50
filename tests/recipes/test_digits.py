import numpy as np
import pytest

from batching.recipes.catalogue import RECIPES
from batching.recipes.corpora import digits, noise
from batching.recipes.corpora.digits import Digits, Strings
from tests.corpora.trees import write_audio
from tests.support import shared


@pytest.fixture(scope="module")
def recordings():
    return digits._read_recordings(shared("data/fsdd/recordings"))


@pytest.mark.parametrize("options", [RECIPES["digits"].data, RECIPES["digits-hard"].data])
def test_no_recording_serves_two_sets_even_as_babble(recordings, options):
    used = []
    for name in digits.TAKES:
        strings = Strings(options, name, recordings)
        assert {len(string) for string in strings.strings} == set(range(1, 13))
        assert all(len({each.speaker for each in string}) == 1 for string in strings.strings)
        spoken = [each for string in strings.strings for each in string]
        used.append({each[:3] for each in [*spoken, *strings.background]})
        if options.test_speaker:
            assert {each.speaker == options.test_speaker for each in spoken} == {name == "test"}
            assert options.test_speaker not in {each.speaker for each in strings.background}
    assert len(set.union(*used)) == sum(map(len, used))


@pytest.mark.parametrize("kind", digits.NOISES)
def test_noise_has_the_level_asked_for_and_is_the_same_every_time(kind):
    def audio(snr):
        options = Digits(1, 1, 1, noise=kind, lowest_snr=snr, highest_snr=snr)
        return options.read(None)["test"].load_audio(0, 8000)

    clean, noisy = audio(200), audio(3)
    assert 10 * np.log10(np.sum(clean**2) / np.sum((noisy - clean) ** 2)) == pytest.approx(3, 1e-3)
    np.testing.assert_array_equal(noisy, audio(3))


@pytest.mark.parametrize("exponent", [0, 1, 2])
def test_coloured_noise_has_its_slope(exponent):
    samples = noise.coloured(1 << 15, exponent, np.random.RandomState(0))
    frequencies, power = np.fft.rfftfreq(len(samples)), np.abs(np.fft.rfft(samples)) ** 2
    slope = np.polyfit(np.log(frequencies[1000:]), np.log(power[1000:]), 1)[0]
    assert slope == pytest.approx(-exponent, abs=0.1)


@pytest.mark.parametrize(
    ("files", "options", "message"),
    [
        ([], {}, "holds no recordings"),
        (["seven.wav"], {}, "seven.wav is not named"),
        (["1_a_0.wav", "1_a_10.wav"], {}, "the dev set has no recordings"),
        (["1_a_0.wav"], {"test_speaker": "b"}, "must be one of a"),
        (["1_a_10.wav"], {"noise": "babble"}, "needs two speakers"),
    ],
)
def test_an_unusable_folder_is_refused(tmp_path, files, options, message):
    for name in files:
        write_audio(tmp_path / name, 0.1)
    with pytest.raises(ValueError, match=message):
        Digits(**options).read(tmp_path)
