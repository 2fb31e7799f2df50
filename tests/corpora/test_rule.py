"""A length is stated, measured or asked for. Every question is followed to its answer."""

import csv
import json
import re

import pytest

from batching.corpora import CorpusError, read_corpus
from tests.support import need, shared

from .checks import answers, follow, json_lines, read, refusal, suggestions
from .trees import write, write_audio

SECONDS = [0.25, 0.4, 0.31, 0.52, 0.2, 0.37]
SPEAKERS = [412, 6031, 88, 2750, 412, 9107]
TEXTS = ["the kettle is on", "no", "bring two chairs", "we missed it", "open up", "it is late"]
ROWS = [
    {"i": i, "d": seconds, "ms": round(1000 * seconds), "cs": round(100 * seconds)}
    | {"n": round(8000 * seconds), "who": speaker, "text": text, "wav": f"a/u{i}.wav"}
    for i, (seconds, speaker, text) in enumerate(zip(SECONDS, SPEAKERS, TEXTS, strict=True))
]


def table(form, header=""):
    return header + "".join(form.format(**row) + "\n" for row in ROWS)


def records(make):
    return json_lines(*map(make, ROWS))


@pytest.fixture
def audio():
    for row in ROWS:
        write_audio(row["wav"], row["d"], 8000)
        write_audio(f"b/u{row['i']}.wav", 0.1, 8000)


ONE_FILE_A_ROW = {
    "speakers.txt": table("{wav}|{who}"),
    "speakers and texts.txt": table("{wav}|{who}|{text}"),
    "speakers.tsv": table("{wav}\t{who}"),
    "speaker first.txt": table("{who} {wav}"),
    "ids.txt": table("u{i} {wav}"),
    "bytes.csv": table("{wav},{n}44,{text}"),
    "scores.csv": table("u{i},{wav},4.{i}"),
    "headed.csv": table("{wav},{n}44,{text}", "wav_filename,wav_filesize,transcript\n"),
    "name and path.csv": table("u{i}.wav,{wav}", "name,path\n"),
    "titled.tsv": table("{wav}\t{who}", "Speakers\n"),
    "numbered.csv": table("{wav},{who}", "file,sample\n"),
    "map.json": json.dumps({row["wav"]: row["who"] for row in ROWS}),
    "pairs.json": json.dumps([[row["wav"], row["who"]] for row in ROWS]),
    "nested.jsonl": records(lambda row: {"x": {"source": row["wav"]}, "n": row["who"]}),
}


@pytest.mark.parametrize("name", ONE_FILE_A_ROW)
def test_a_number_beside_audio_is_no_length_unless_it_is_named(name, audio):
    corpus = read(name, ONE_FILE_A_ROW[name])
    assert (corpus.lengths.tolist(), corpus.unit) == (SECONDS, "seconds")


SEVERAL_FILES_A_ROW = {
    "enrolment.tsv": table("u{i}\t{wav}\tb/u{i}.wav\t{who}"),
    "trials.txt": table("1 {wav} b/u0.wav"),
    "pairs.txt": table("{wav}|b/u{i}.wav|{text}"),
    "sources.csv": table("m{i},{wav},0.7,b/u{i}.wav", "mixture_ID,source_1,gain,source_2\n"),
    "known.csv": table("{wav},b/u{i}.wav", "audio,reference\n"),
    "list.jsonl": records(lambda row: {"files": [row["wav"], "b/u0.wav"]}),
    "plan.jsonl": records(lambda row: {"s1": [{"file": row["wav"]}], "s2": [{"file": "b/u0.wav"}]}),
}


@pytest.mark.parametrize("name", SEVERAL_FILES_A_ROW)
def test_one_of_several_audio_files_is_never_measured_unasked(name, audio):
    assert "a row names two audio files" in refusal(write(name, SEVERAL_FILES_A_ROW[name]))
    assert answers(name)[:2] == [SECONDS, [0.1] * 6]


def test_one_of_several_audio_files_is_not_loaded_unasked_either(audio):
    corpus = read("a.csv", table("{d},{wav},b/u{i}.wav", "duration,noisy,clean\n"))
    assert corpus.lengths.tolist() == SECONDS
    with pytest.raises(CorpusError, match="--audio-column noisy"):
        corpus.load_audio(0)
    assert len(read_corpus("a.csv", audio_column="noisy").load_audio(0)) == 2000


def test_the_length_of_a_text_is_not_taken_for_that_of_its_audio(audio):
    write("a.csv", table("{wav},{who}", "wav,text_len\n"))
    assert answers("a.csv") == [SPEAKERS, SECONDS]


def test_rows_that_share_a_file_are_not_given_its_length():
    write_audio("a.wav", 8, 8000)
    write("a.csv", "u1,a.wav,0.5,1.5\nu2,a.wav,2,4.5\n")
    assert answers("a.csv")[0] == [1, 2.5]
    assert answers("a.csv")[-1] == [8, 8]


SAMPLES = [row["n"] for row in ROWS]
WITHOUT_AUDIO = {
    "counts.tsv": (table("{wav}\t{n}"), SAMPLES),
    "seconds.txt": (table("{wav}|{d}|{text}"), SECONDS),
    "speaker too.csv": (table("{who}/{wav},{who},{n}"), SAMPLES),
    "pairs.json": (json.dumps([[row["wav"], row["n"]] for row in ROWS], indent=1), SAMPLES),
    "map.json": (json.dumps({row["wav"]: row["d"] for row in ROWS}), SECONDS),
    "shape.jsonl": (records(lambda r: {"feat": r["wav"], "feat_shape": [r["d"], 80]}), SECONDS),
    "phones.csv": (table("s{i},SP l a,0.1 0 {d},1 1", "name,ph_seq,ph_dur,ph_num\n"), None),
    "turned.csv": (table("1 1 1,0.1 0 {d},s{i}", "PH_NUM,PH_DUR,NAME\n"), None),
    "phones.txt": (table("s{i}|{text}|SP a|0.1 {d}"), None),
    "phones.jsonl": (records(lambda row: {"id": row["i"], "durations": [0.1, row["d"]]}), None),
}


@pytest.mark.parametrize("name", WITHOUT_AUDIO)
def test_without_audio_the_question_shows_values_and_its_option_works(name):
    content, lengths = WITHOUT_AUDIO[name]
    lengths = lengths or [round(0.1 + seconds, 9) for seconds in SECONDS]
    assert f"{lengths[0]}, {lengths[1]}" in refusal(write(name, content))
    assert lengths in answers(name)


def test_a_shape_in_seconds_is_not_taken_for_the_frames_of_espnet():
    write("a.jsonl", records(lambda row: {"id": row["i"], "input": [{"shape": [row["d"], 80]}]}))
    assert "--column input.0.shape.0 --unit seconds" in refusal("a.jsonl")


NO_LENGTHS = {
    "named.tsv": table("u{i}\t{who}\t{ms}", "id\tspeaker_id\tstart\n"),
    "reader.csv": table("{i},{who}", "line,reader\n"),
    "in the id.tsv": table("{who}-{i}\t{who}\tx"),
    "in runs.tsv": "a\t7\tx\nb\t7\tx\nc\t19\tx\nd\t19\tx\n",
    "synthesis.txt": table("{wav}|{who}|{text}"),
    "in the path.csv": table("s{who}/{wav},{who}"),
    "alone.csv": table("{who}", "speaker\n"),
}


@pytest.mark.parametrize("name", NO_LENGTHS)
def test_no_id_and_no_speaker_is_offered(name):
    assert list(suggestions(refusal(write(name, NO_LENGTHS[name])))) == []


NEMO = records(lambda row: {"audio_filepath": row["wav"], "duration": row["ms"]})
NOT_SECONDS = {
    "milliseconds.csv": table("{wav},{ms}", "path,duration\n"),
    "frames.csv": table("{wav},{cs}", "path,duration\n"),
    "samples.csv": table("{wav},{n}", "path,duration\n"),
    "called seconds.csv": table("{wav},{ms}", "path,seconds\n"),
    "called milliseconds.csv": table("{wav},{n}", "path,duration_ms\n"),
    "spans.csv": table("{wav},0,{cs}", "path,start,end\n"),
    "placeholder.csv": table("u{i},1.0,{wav}", "ID,duration,wav\n"),
    "separation.csv": table("u{i},1.0,{wav},b/u{i}.wav", "ID,duration,mix_wav,s1_wav\n"),
    "placeholder of samples.csv": table("{wav},16000", "path,num_samples\n"),
    "nemo.json": NEMO,
    "nemo placeholder.json": records(lambda row: {"audio_filepath": row["wav"], "duration": 1.0}),
    "data.list": records(lambda r: {"key": r["i"], "wav": r["wav"], "start": 0, "end": r["ms"]}),
}


@pytest.mark.parametrize("name", NOT_SECONDS)
def test_stated_lengths_are_checked_against_the_audio(name, audio):
    message = refusal(write(name, NOT_SECONDS[name]))
    assert "do not fit their audio" in message
    *mending, keeping = (follow(name, way) for way in suggestions(message))
    assert mending
    for corpus in mending:
        assert corpus.lengths.tolist() == pytest.approx(SECONDS)
        assert len(corpus.load_audio(1)) == 3200
    assert keeping.lengths.tolist() != SECONDS


def test_the_lengths_of_a_kaldi_folder_are_checked_too(audio):
    write("d/wav.scp", table("u{i} {wav}"))
    write("d/utt2dur", table("u{i} {cs}"))
    assert answers("d")[0] == SECONDS


def test_segments_in_hundredths_of_a_second():
    write_audio("a.wav", 10, 8000)
    write("a.csv", "wav,start,end\na.wav,2,150\na.wav,200,450\na.wav,500,975\n")
    corpus = follow("a.csv", next(suggestions(refusal("a.csv"))))
    assert corpus.lengths.tolist() == [1.48, 2.5, 4.75]
    assert corpus.locate_audio(1)[1:3] == (2, 2.5)


@pytest.mark.parametrize(
    ("header", "form"), [("duration", "{d}"), ("duration", "{i}"), ("num_frames", "{cs}")]
)
def test_lengths_that_are_right_or_rounded_pass(header, form):
    for row in ROWS:
        write_audio(row["wav"], row["i"] + 0.4 if form == "{i}" else row["d"], 8000)
    assert len(read("a.csv", table("{wav}," + form, f"path,{header}\n"))) == 6


@pytest.mark.parametrize("scale", [100, 1000, 16000])
@pytest.mark.parametrize("header", ["id,x,duration", "id,start,end"])
def test_without_audio_implausible_seconds_are_asked_about(header, scale):
    seconds = [2.5, 3.25, 7, 4]
    rows = "".join(f"u{i},0,{round(scale * x)}\n" for i, x in enumerate(seconds))
    assert "long for seconds" in refusal(write("a.csv", f"{header}\n{rows}"))
    assert answers("a.csv")[0] == seconds
    assert answers("a.csv")[-1] != seconds


def test_without_audio_a_placeholder_is_asked_about():
    assert "placeholder" in refusal(write("a.csv", table("u{i},1.0", "id,duration\n")))
    assert answers("a.csv") == [[1] * 6]


def test_an_empty_table_of_common_voice_names_the_others():
    header = "client_id\tpath\tsentence\n"
    write("xx/validated.tsv", header)
    write("xx/other.tsv", header + "c\ta.mp3\tno\n")
    write("xx/clip_durations.tsv", "clip\tduration[ms]\na.mp3\t1500\n")
    assert answers("xx") == [[1.5]]


def test_an_older_utt2dur_loses_no_utterance(audio):
    write("d/wav.scp", table("u{i} {wav}"))
    write("d/utt2dur", "u0 0.25\nu1 0.4\nu2 0.31\nu3 0.52\n")
    assert "it lacks 'u4', which wav.scp has" in refusal("d")
    assert answers("d") == [SECONDS, SECONDS[:4]]


def test_a_transcript_that_kaldi_lacks_is_not_an_empty_one():
    write("d/utt2dur", "a 1\nb 2\nc 3\n")
    write("d/text", "a yes\nb\n")
    assert "utt2dur, line 3: the file text has no line for 'c'" in refusal("d")
    assert read_corpus("d", skip_bad=True).texts == ["yes", ""]


def cases_in(folder):
    with shared(f"data/{folder}/expected.tsv").open(encoding="utf-8") as file:
        for case in csv.DictReader(file, delimiter="\t"):
            yield case, shared(f"data/{folder}/{case['case']}/{case['file']}")


# What the refusal must say, for the files that have no answer under any option.
REFUSALS = {
    "id-offered-a": r"lengths; --column raw_text --unit words [^;]*$",
    "mixture-plan-a": "two audio files",
    "trial-list-a": r"two audio files; --audio-column 2 [^;]*; --audio-column 3 [^;]*$",
    "two-sources-a": "--audio-column source_1_path .*--audio-column source_2_path",
    "voice-delta-a": "--split other",
    "vits-a": "no audio file .*--audio-root",
    "sphinx-a": "--audio-root",
    "textgrid-a": "a Praat TextGrid",
    "headerless-pairs-a": "columns 2 and 5",
}
QUESTIONS = {"feat-shape-a", "path-count-json-a", "phone-durations-a", "spaced-cells-a"}
QUESTIONS |= {"speaker-column-a", "headerless-times-a", "pipe-silent-a", "wav2letter-lst-a"}
QUESTIONS |= {"whisper-tsv-a", "sensevoice-a"}


@pytest.mark.parametrize("folder", ["files", "speech-files"])
def test_the_shared_files(folder):
    need("av")
    for case, path in cases_in(folder):
        name = case["case"]
        if name in REFUSALS:
            assert re.search(REFUSALS[name], refusal(path))
            assert name == "mixture-plan-a" or all(answers(path))  # it asks for the segment next
            continue
        ways = list(suggestions(refusal(path))) if name in QUESTIONS else [[]]
        corpus = follow(path, ways[0])
        assert len(corpus) == int(case["rows"]), name
        assert corpus.lengths.sum() == pytest.approx(float(case["total"])), name
        if corpus.unit != "units" or case["unit"] == "seconds":
            assert case["unit"] in (corpus.unit, "as stated"), name
