"""Tiny corpora in the exact layouts of the distributions. The recipes' tests use them too."""

import json
import zlib
from pathlib import Path

import numpy as np
import soundfile

CHIME4_SETS = ("tr05_real", "tr05_simu", "dt05_real", "dt05_simu", "et05_real", "et05_simu")
ENVIRONMENTS = ("BUS", "CAF", "PED", "STR")
SENTENCES = ("THE RATE FELL", "IT'S UP", "PRICES ROSE TODAY", "HE SAID NO", "SALES WERE FLAT")


def write(path, content):
    """Write text or bytes exactly as given, making the folders."""
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def write_audio(path, seconds, rate=16000, channels=1):
    """Noise that depends on the file's name, so that no two channels are alike."""
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    random = np.random.RandomState(zlib.crc32(path.name.encode()))
    soundfile.write(path, random.uniform(-0.3, 0.3, (round(seconds * rate), channels)), rate)
    return path


def chime4_tree(root, per_environment=1, sets=CHIME4_SETS):
    """Write CHiME-4 with ``4 * per_environment`` utterances a set.

    Returns ``{id: (seconds, text)}``, with ids such as ``F01_050C0100_BUS_REAL``. The first text
    of each set begins with ``<NOISE>``.
    """
    data, expected = Path(root) / "data", {}
    for name in sets:
        stage, kind = name.split("_")
        rows, dots, plain, originals = [], [], [], []
        for n in range(4 * per_environment):
            place, seconds, text = ENVIRONMENTS[n % 4], 0.6 + 0.1 * (n % 7), SENTENCES[n % 5]
            speaker = {"tr05": "F02", "dt05": "F01", "et05": "M05"}[stage]
            wsj = {"tr05": "011", "dt05": "050", "et05": "440"}[stage] + f"C{100 + n:04d}"
            spoken = text.capitalize().replace("'", "\\'")
            marked = f"[lip_smack] [<door_slam] {spoken} ." if n == 0 else spoken
            text = f"<NOISE> {text}" if n == 0 else text
            row = {"dot": spoken, "environment": place, "prompt": "Not what was said."}
            if name == "tr05_simu":
                speaker = wsj[:3]
                row |= {"dot": spoken + "PERIOD", "ir_start": 1.0, "ir_end": 9.0}
                row |= {"noise_start": 20.0 + n, "noise_end": 20.0 + n + seconds}
                row |= {"ir_wavfile": "F02_141106_010_BTH", "noise_wavfile": f"BGD_010_{place}"}
                originals.append(f"{marked} ({wsj.lower()})\n")
            else:
                row |= {"start": 10.0 + n, "end": 10.0 + n + seconds}
                row |= {"wavfile": f"{speaker}_141106_040_{place}"}
            rows.append(row | {"speaker": speaker, "wsj_name": wsj})
            utterance = f"{speaker}_{wsj}_{place}"
            dots.append(f"{marked} ({utterance})\n")
            plain.append(f"{utterance} {text.removeprefix('<NOISE> ')}\n")
            expected[f"{utterance}_{kind.upper()}"] = (round(seconds, 6), text)
            _chime4_audio(data, f"{stage}_{place.lower()}_{kind}", utterance, seconds, n)
        write(data / f"annotations/{name}.json", json.dumps(rows, indent=4, sort_keys=True))
        if originals:
            write(data / "WSJ0/wsj0/transcrp/dots/si_tr_s/011/011c0100.dot", "".join(originals))
        else:
            write(data / f"transcriptions/{name}.dot_all", "".join(dots))
            write(data / f"transcriptions/{name}.trn_all", "".join(plain))
    booth = {"speaker": "F01", "wsj_name": "050C0100", "environment": "BTH", "start": 1, "end": 2}
    write(data / "annotations/dt05_bth.json", json.dumps([booth]))
    write_audio(data / "audio/16kHz/isolated/dt05_bth/F01_050C0100_BTH.CH1.wav", 0.1)
    return expected


def _chime4_audio(data, folder, utterance, seconds, n):
    audio = data / "audio/16kHz"
    for channel in range(0 if folder.endswith("real") else 1, 7):
        write_audio(audio / f"isolated/{folder}/{utterance}.CH{channel}.wav", seconds)
    if not folder.startswith("tr"):
        chosen = f"{folder}/{utterance}.CH{(1, 3, 4, 5, 6)[n % 5]}.wav"
        copy = (audio / "isolated" / chosen).read_bytes()
        write(audio / f"isolated_1ch_track/{folder}/{utterance}.wav", copy)
        listing = data / f"annotations/{folder[:4]}_{folder[-4:]}_1ch_track.list"
        write(listing, (listing.read_text() if n else "") + chosen + "\n")


def librispeech_tree(root, splits=("train-clean-100", "dev-clean", "test-clean"), per_chapter=3):
    """Write LibriSpeech with two chapters a split. Returns ``{id: (seconds, text)}``."""
    root, expected = Path(root), {}
    for s, split in enumerate(splits):
        for speaker, chapter in ((19 + s, 198), (103 + s, 1240)):
            folder, lines = root / split / str(speaker) / str(chapter), []
            for n in range(per_chapter):
                key, seconds = f"{speaker}-{chapter}-{n:04d}", 0.6 + 0.1 * ((n + speaker) % 7)
                write_audio(folder / f"{key}.flac", seconds)
                lines.append(f"{key} {SENTENCES[n % 5]}\n")
                expected[key] = (round(seconds, 6), SENTENCES[n % 5])
            write(folder / f"{speaker}-{chapter}.trans.txt", "".join(lines))
    for name in ("README.TXT", "SPEAKERS.TXT", "CHAPTERS.TXT", "BOOKS.TXT", "LICENSE.TXT"):
        write(root / name, "; about the corpus\n")
    return expected


def sphinx_tree(root, speakers=(3, 2), per_speaker=2, suffix=".wav"):
    """Write a corpus like AN4, with these numbers of training and test speakers.

    Returns ``{id: (seconds, text)}``.
    """
    root, expected = Path(root), {}
    for split, count in zip(("train", "test"), speakers, strict=True):
        names, lines = [], []
        for n in range(count * per_speaker):
            speaker = f"{split[:2]}{n // per_speaker}"
            key, seconds, text = f"an{n}-{speaker}-b", 0.6 + 0.1 * (n % 7), SENTENCES[n % 5]
            names.append(f"an4_{split}/{speaker}/{key}\n")
            lines.append(f"<s> {text} </s> ({key})\n" if split == "train" else f"{text} ({key})\n")
            path = write_audio(root / "wav" / f"{names[-1].strip()}.wav", seconds)
            if suffix != ".wav":
                kind = {".sph": "NIST", ".flac": "FLAC"}[suffix]
                soundfile.write(path.with_suffix(suffix), *soundfile.read(path), format=kind)
                path.unlink()
            expected[key] = seconds, text
        write(root / f"etc/an4_{split}.fileids", "".join(names))
        write(root / f"etc/an4_{split}.transcription", "".join(lines))
    return expected
