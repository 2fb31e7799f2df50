"""The same six utterances, saved by many tools: each file gives their lengths, or says how."""

import json

import pytest

from batching.corpora import read_corpus
from tests.support import need

from .checks import check_suggestions, follow, json_lines, read, refusal, suggestions
from .trees import write, write_audio

TEXTS = [
    "is it raining again",
    "yes, since noon",
    "then we stay in, I think",
    "no",
    "3 more days",
    "so be it",
]
STARTS = [0, 1.5, 3.25, 6, 6.5, 9]
SECONDS = [1.5, 1.25, 2.25, 0.5, 1.125, 0.75]
WORDS = [len(text.split()) for text in TEXTS]
ROWS = [
    {"i": i, "text": text, "bare": text.replace(",", ""), "s": start, "d": d, "e": start + d}
    | {"S": int(1000 * start), "D": int(1000 * d), "E": int(1000 * (start + d))}
    for i, (text, start, d) in enumerate(zip(TEXTS, STARTS, SECONDS, strict=True))
]
MILLISECONDS = [row["D"] for row in ROWS]


def table(form, header=""):
    return header + "".join(form.format(**row) + "\n" for row in ROWS)


def records(**fields):
    return [{name: row[key] for name, key in fields.items()} for row in ROWS]


def keyed(values):
    return {f"u{i}": value for i, value in enumerate(values)}


SEGMENTS = records(id="i", start="s", end="e", text="text")
CLIPS = records(duration="d", text="text")
DOCUMENTS = {
    "whisper": {"text": "all", "segments": SEGMENTS, "language": "en"},
    "with a total": {"task": "transcribe", "duration": 9.75, "text": "a", "segments": SEGMENTS},
    "with words": {"segments": SEGMENTS, "word_segments": SEGMENTS[:2]},
    "words inside": {"segments": [s | {"words": SEGMENTS[:2]} for s in SEGMENTS]},
    "two deep": {"metadata": {"duration": 9.75}, "results": {"utterances": SEGMENTS}},
    "keyed, under a key": {"version": "1.3", "database": keyed(CLIPS)},
    "keyed, alone": {"utts": keyed(CLIPS)},
    "keyed, with lists": keyed(clip | {"words": SEGMENTS[:2]} for clip in CLIPS),
    "counts beside": {"version": 1, "count": 6, "data": CLIPS},
    "one column": {"duration": SECONDS},
    "columns": {"id": list(keyed(TEXTS)), "durations": SECONDS, "rate": 16000},
    "columns of times": {"start": STARTS, "end": [row["e"] for row in ROWS]},
    "columns by index": {"text": keyed(TEXTS), "duration": keyed(SECONDS)},
}


@pytest.mark.parametrize("name", DOCUMENTS)
def test_items_anywhere_in_a_json_document(name):
    for indent in (None, 1):
        corpus = read("a.json", json.dumps(DOCUMENTS[name], indent=indent))
        assert (corpus.lengths.tolist(), corpus.unit) == (SECONDS, "seconds")


TABLES = {
    "whisper.tsv": table("{S}\t{E}\t{text}", "start\tend\ttext\n"),
    "whisper.csv": table('{S},{E},"{text}"', "start,end,text\n"),
    "ms.csv": table("u{i},{D},{bare}", "id,duration,text\n"),
    "times.csv": table("w,{s},{e}"),
    "times.txt": table("a.wav;{s};{e};{text}"),
    "numbered.tsv": table("{i}\t{s}\t{e}\t0.9"),
    "foreign.csv": table("x{i};{s};{e}", "Name;von;bis\n").replace(".", ","),
    "header.csv": table("7{i},{d},16000", "Call,File Length (seconds),Rate (Hz)\n"),
    "pandas.csv": table("u{i},{d},{bare}", "0,1,2\n"),
    "pandas' index.csv": table("{i},{d},{bare}", ",0,1\n"),
    "ms in cells.csv": table("u{i},{D} ms", "id,length\n"),
    "ms in times.csv": table("{S}ms,{E}ms", "start,end\n"),
    "iso.csv": table("u{i},PT0M{d}S", "id,duration\n"),
    "wide points.csv": table("u{i},{d},{bare}").replace(".", "\N{FULLWIDTH FULL STOP}"),
    "camel.csv": table("7{i},{D},16000", "Calls,,\n\nCall,trackDurationMs,Rate\n"),
    "wav2letter.lst": table("u{i} /a/{i}.flac {d} {text}"),
    "quotes.lst": table('{i} /a/{i}.flac {d} "{text}'),
    "titled.lst": table("u{i} /a/{i}.flac {d} {text}", "The list of all the training files\n"),
    "spaces.txt": table("u{i} {d} {text}", "id duration text\n"),
    "unquoted.csv": table("u{i},{d},{text}", "id,duration,text\n"),
    "unquoted, no header.csv": table("u{i},{d},{text}"),
    "labels.csv": table(
        "u{i},{s},{e},{text},,", "# clips,,,,\n# YTID, start_seconds, end_seconds, labels,,\n"
    ),
    **{
        f"{name} in {rows}.csv": "".join(
            f'u{r["i"]},{r["d"]},"{r["bare"]}{f"{mark}2" * (r["i"] in rows)}"\n' for r in ROWS
        )
        for name, mark in [("bar", "|"), ("tab", "\t"), ("semicolon", ";")]
        for rows in [(0,), (5,), (2, 3, 4, 5)]
    },
}


NAMED = ["header.csv", "ms in cells.csv", "ms in times.csv", "iso.csv", "camel.csv", "spaces.txt"]
NAMED += ["unquoted.csv", "labels.csv"]


@pytest.mark.parametrize("name", TABLES)
def test_tables_with_an_unusual_header_or_none(name):
    write(name, TABLES[name])
    corpus = read_corpus(name) if name in NAMED else follow(name, next(suggestions(refusal(name))))
    assert (corpus.lengths.tolist(), corpus.unit) == (SECONDS, "seconds")


OFFSETS = [{"offsets": {"from": r["S"], "to": r["E"]}, "text": r["text"]} for r in ROWS]
CHUNKS = [{"timestamp": [row["s"], row["e"]], "text": row["text"]} for row in ROWS]
VIDEO = {"subset": "train", "annotations": CLIPS}
ADVISED = {
    "sets.json": (json.dumps({"train": CLIPS, "dev": CLIPS[:2]}), SECONDS),
    "wrapped.json": (json.dumps({"a": {"data": CLIPS}, "b": {"data": CLIPS[:2]}}), SECONDS),
    "sizes.json": (json.dumps({"sizes": SECONDS}), SECONDS),
    "map.json": (json.dumps({"version": "1", "utt2len": keyed(SECONDS)}), SECONDS),
    "offsets.json": (json.dumps({"model": {"type": "a"}, "transcription": OFFSETS}), MILLISECONDS),
    "chunks.json": (json.dumps({"text": "all", "chunks": CHUNKS}), SECONDS),
    "pairs.json": (json.dumps([[row["s"], row["e"]] for row in ROWS]), SECONDS),
    "rows.json": (json.dumps([[f"u{i}", d] for i, d in enumerate(SECONDS)]), SECONDS),
    "meta.jsonl": (json_lines(*({"id": r["i"], "m": {"duration": r["d"]}} for r in ROWS)), SECONDS),
    "calls.jsonl": (json_lines({"turn": CLIPS[:4]}, {"turn": CLIPS[4:]}), SECONDS),
    "calls.json": (json.dumps([{"turn": CLIPS[:4]}, {"turn": CLIPS[4:]}]), SECONDS),
    "two kinds.json": (json.dumps({"texts": records(text="text"), "items": SEGMENTS}), SECONDS),
    "deep.json": (json.dumps({"results": [{"best": [{"words": SEGMENTS}]}]}), SECONDS),
    "videos.json": (json.dumps({"a": VIDEO, "b": VIDEO}), 2 * SECONDS),
    "database.json": (json.dumps({"database": {"a": VIDEO, "b": VIDEO}}), 2 * SECONDS),
    "path last.txt": (table("{d} {i}.wav"), SECONDS),
    "no text.csv": (table("{S},{E}", "start,end\n"), SECONDS),
    "shuffled.csv": ("".join(table("w,{s},{e}").splitlines(True)[::-1]), SECONDS[::-1]),
    "shuffled.tsv": ("".join(table("{S}\t{E}\t{text}").splitlines(True)[::-1]), MILLISECONDS[::-1]),
    "labels.txt": (table("{S}\t{E}\t{text}"), MILLISECONDS),
    "commas.txt": (table("u{i},{D},{bare}"), MILLISECONDS),
    "absent.csv": (table("{i}.wav,{d}", "File,Total Duration\n"), SECONDS),
}


@pytest.mark.parametrize("name", ADVISED)
def test_the_first_option_that_an_error_names_gives_the_lengths(name):
    content, expected = ADVISED[name]
    assert check_suggestions(write(name, content))[0].lengths.tolist() == expected


def test_keys_reach_through_lists_and_a_wrong_one_is_refused():
    audios = [{"duration": 5, "segments": CLIPS[:4]}, {"duration": 7, "segments": CLIPS[4:]}]
    corpus = read("a.json", json.dumps({"name": "x", "audios": audios}))
    assert corpus.lengths.tolist() == [5, 7] and "also takes audios.segments" in corpus.describe()
    assert read_corpus("a.json", records="audios.segments").lengths.tolist() == SECONDS
    assert "--records takes one of audios, audios.segments" in refusal("a.json", records="x")
    assert "does not apply" in refusal(write("a.csv", "id,length\na,1\n"), records="x")
    assert "needs --start-column" in refusal("a.csv", end_column="length")


def test_rows_deep_in_a_document_that_has_times_of_its_own():
    tiers = {"words": {"entries": [[row["s"], row["e"], row["text"]] for row in ROWS]}}
    write("a.json", json.dumps({"start": 0, "end": 9.75, "tiers": tiers}, indent=1))
    assert "--records takes one of tiers.words.entries" in refusal("a.json")
    key = {"records": "tiers.words.entries"}
    assert "--start-column value.0 --end-column value.1" in refusal("a.json", **key)
    corpus = read_corpus("a.json", start_column="value.0", end_column="value.1", **key)
    assert corpus.lengths.tolist() == SECONDS


def test_a_first_row_without_its_length_is_not_lost():
    rows = table("{i}.wav\t{D}")
    assert "line 2" in refusal(write("a.tsv", f"/root\na.wav\t\n{rows}"))
    assert "taken for a title: 'u'" in read("a.csv", "u,\n" + table("u{i},{d}")).describe()


def test_one_line_with_an_id_is_one_item_whatever_it_holds():
    row = {"audio_filepath": "a.wav", "duration": 9.75, "words": SEGMENTS}
    assert read("a.json", json_lines(row)).lengths.tolist() == [9.75]


def test_columns_of_different_sizes():
    content = json.dumps({"id": ["a"], "duration": [1, 2]})
    assert "id has 1, duration has 2" in refusal(write("a.json", content))


@pytest.mark.slow
@pytest.mark.parametrize("orient", ["columns", "table", "split", "values"])
def test_the_other_json_of_pandas(orient):
    frame = need("pandas").DataFrame({"id": list(keyed(TEXTS)), "duration": SECONDS})
    frame.to_json("a.json", orient=orient)
    corpus = check_suggestions("a.json")[0] if orient == "values" else read_corpus("a.json")
    assert corpus.lengths.tolist() == SECONDS


def test_long_spans_stay_seconds_where_something_says_so():
    for content in [
        "start,end\n0:00:00,0:30:00\n",
        "start_seconds,end_seconds,text\n0,1800,an introduction\n",
    ]:
        assert read("a.csv", content).lengths.tolist() == [1800]
    assert read("a.tsv", TABLES["whisper.tsv"], unit="s").lengths.tolist() == MILLISECONDS


def test_times_in_milliseconds_place_the_audio():
    write_audio("a.wav", 2)
    audio = read("a.csv", "wav,start_ms,end_ms\na.wav,500,1250\n").locate_audio(0)
    assert (audio.start, audio.duration) == (0.5, 0.75)


def test_a_decimal_comma_is_not_taken_for_the_start_of_a_text():
    for header, rest in [("id,duration,text", "x"), ("id,duration,who,text", "bo,x")]:
        content = f"{header}\na,1,5,{rest}\nb,2,{rest}\nc,3,5,{rest},y\nd,4,{rest},y\n"
        assert "line 2" in refusal(write("a.csv", content))


def sentences(form, before=""):
    return "".join(
        before + "".join(form.format(n=n, w=w) + "\n" for n, w in enumerate(text.split(), 1)) + "\n"
        for text in TEXTS
    )


CONLLU = sentences("{n}\t{w}\t_\tX\t_\t_\t0\troot\t_\t_", "# text = a b\n")
WORD_A_LINE = {
    "tabs.txt": sentences("{w}\tO"),
    "tabs.tsv": "word\ttag\n" + sentences("{w}\tB-LOC"),
    "eng.train": "-DOCSTART- -X- -X- O\n\n" + sentences("{w} NN I-NP O"),
    "alone.txt": sentences("{w}").rstrip(),
    "lower.conll": sentences("{w} noun").replace("\n\n", "\n \n\n"),
    "classes.txt": sentences("{w}\t0"),
    "nouns.txt": sentences("{w} noun"),
    "numbered.txt": sentences("{n} {w} NN"),
    "comments with tabs.conll": sentences("{w} _ _ O", "# id 5a3e\tdomain=en\n"),
    "sources.tsv": sentences("{n}\t{w}\tO\tO", "#\tnews\t[2009]\n"),
    "hash.txt": sentences("{w} O").replace("no O", "# O"),
    "a.conllu": CONLLU.replace("2\t", "1.1\tx" + "\t_" * 8 + "\n2-3\txy" + "\t_" * 8 + "\n2\t"),
}


@pytest.mark.parametrize("name", WORD_A_LINE)
@pytest.mark.parametrize("unit", [None, "words"])
def test_a_word_on_each_line(name, unit):
    corpus = read(name, WORD_A_LINE[name], unit=unit)
    assert (corpus.lengths.tolist(), corpus.unit, corpus.texts[0]) == (WORDS, "words", TEXTS[0])


@pytest.mark.parametrize("form", ["{w} {w}s", "{w}\t{w}s", "{n}\t{w}"])
def test_words_with_unfamiliar_tags(form):
    assert read("a.txt", sentences(form)).lengths.tolist() == WORDS


def test_empty_lines_do_not_make_sentences_of_other_files():
    write("a.tsv", "anna\t1.5\tF\nbo\t2.5\tM\n\ncy\t3.5\tF\ndi\t4.5\tM\n")
    assert len(check_suggestions("a.tsv")[0]) == 4
    assert len(read("a.txt", "今天天气很好。\n我们去公园吧。\n\n" * 2, unit="characters")) == 5
    assert len(read("text", "u1 YES\nu2 NO\n\nu3 NO\nu4 YES\n")) == 4


def test_the_older_json_of_espnet():
    utterance = {"input": [{"shape": [184, 83]}], "output": [{"shape": [16, 31], "text": "hi"}]}
    corpus = read("data.json", json.dumps({"utts": {"a": utterance, "b": utterance}}, indent=1))
    assert (corpus.ids, corpus.lengths.tolist(), corpus.unit) == (["a", "b"], [184] * 2, "frames")
    assert read_corpus("data.json", column="output.0.shape.0").lengths.tolist() == [16, 16]


def test_alternatives_in_htk_and_escapes_in_webvtt():
    assert read("a.lab", "0 5000000 a\n///\n0 2500000 b\n").lengths.tolist() == [0.5, 0.25]
    cue = "00:01.000 --> 00:02.000\n<i>salt</i> &amp; &lt;pepper&gt;\n"
    assert read("a.vtt", f"WEBVTT\n\n{cue}").texts == ["salt & <pepper>"]
