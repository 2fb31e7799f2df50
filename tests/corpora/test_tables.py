import bz2
import codecs
import csv
import gzip
import io
import json
import lzma

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from batching import _text
from batching.corpora import read_corpus
from tests.support import need

from .checks import items, json_lines, read, refusal
from .trees import write

CLEAN = "id,duration,text\n007,1.5,café\nNA,12.25,b\nc,3,c\n"
EXPECTED = {"007": 1.5, "NA": 12.25, "c": 3}
SEMICOLONS = CLEAN.replace(",", ";").replace(".", ",")
SAVED = {
    "clean": CLEAN,
    "bom": codecs.BOM_UTF8 + CLEAN.encode(),
    "utf-16": CLEAN.replace(",", "\t").replace("\n", "\r\n").encode("utf-16"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no final line end": CLEAN.rstrip(),
    "gzip": gzip.compress(CLEAN.encode("utf-16")),
    "gzip, joined": b"".join(gzip.compress(p.encode()) for p in (CLEAN[:25], CLEAN[25:]))
    + bytes(9),
    "bzip2": bz2.compress(CLEAN.encode()),
    "xz": lzma.compress(CLEAN.encode(), preset=0),
    "semicolons": SEMICOLONS,
    "sep line": "sep=;\n" + SEMICOLONS,
    "quoted commas": CLEAN.replace("1.5", '"1,5"').replace("12.25", '"12,25"'),
    "header spelling": CLEAN.replace("id,duration,text", " ID , Duration (s),TEXT "),
    "empty rows": "\n,,\n" + CLEAN.replace("\nNA", "\n\n,,\n  \nNA"),
    "title": "Durations, training set\n\n" + CLEAN,
    "title of a known word": "Duration;;\n;;\n" + SEMICOLONS,
    "comments": "# by hand\n" + CLEAN + "# the end\n",
    "spaces around quotes": CLEAN.replace("007,", '"007" , ').replace("café", '"café" '),
    "total row": CLEAN + "Total,16.75,\n",
    "trailing delimiters": CLEAN.replace("\n", ",,\n"),
    "aligned": "id    duration  text\n007   1.5  café\nNA   12.25  b\nc  3 c\n",
    "joined with cat": CLEAN.replace("\nc,", "\n\ufeffid,duration,text\nc,"),
    "clock times": CLEAN.replace("1.5", "0:00:01.5").replace("12.25", "12.25 s"),
    "milliseconds": "id,duration[ms],text\n007,1500,café\nNA,12250,b\nc,3000,c\n",
    "start and end": "id,start,end,text\n007,0.1,1.6,café\nNA,1,13.25,b\nc,0,3,c\n",
}


@pytest.mark.parametrize("name", ["a.csv", "a.txt"])
@pytest.mark.parametrize("way", SAVED)
def test_a_table_as_people_save_it(way, name):
    corpus = read(name, SAVED[way])
    assert (items(corpus), corpus.unit) == (EXPECTED, "seconds")
    assert corpus.texts == ["café", "b", "c"]


@pytest.mark.parametrize("block", [4, 5, 7])
@pytest.mark.parametrize("way", ["crlf", "bom", "utf-16", "gzip, joined"])
def test_blocks_may_end_anywhere(way, block, monkeypatch):
    monkeypatch.setattr(_text, "BLOCK", block)
    assert read("a.csv", SAVED[way]).texts == ["café", "b", "c"]


@pytest.mark.parametrize("cell", ["x\n\n# x", "x\n\n\nx"])
def test_a_quoted_last_cell_may_hold_empty_lines(cell):
    content = f'id\tduration\ttext\na\t1\t"{cell}"\nb\t2\ty\n'
    assert read("a.tsv", content.encode()).texts == [cell, "y"]


CELL = st.text("ab7 ,;\t\"'\n|é\u2028#", min_size=1, max_size=6).map(lambda cell: f"x{cell}x")


@pytest.mark.slow
@settings(max_examples=150)
@given(
    rows=st.dictionaries(CELL, st.tuples(st.floats(0, 1e6), CELL), min_size=1, max_size=5),
    delimiter=st.sampled_from(",;\t"),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_whatever_the_csv_module_writes_comes_back(rows, delimiter, encoding, quoting):
    # In a TSV file, two lines with a full row of tabs each are two rows, whatever their quotes.
    cells = [cell for key, (_, text) in rows.items() for cell in (key, text)]
    assume(delimiter != "\t" or not any("\n" in cell and cell.count("\t") > 1 for cell in cells))
    file = io.StringIO()
    writer = csv.writer(file, delimiter=delimiter, quoting=quoting)
    writer.writerows([("id", "duration", "text"), *((key, *row) for key, row in rows.items())])
    corpus = read("a.csv", file.getvalue().encode(encoding), unit="seconds")
    assert items(corpus) == {key: row[0] for key, row in rows.items()}
    assert corpus.texts == [row[1] for row in rows.values()]


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["a.csv", "a.tsv.gz", "a.jsonl", "a.json", "keyed.json", "a.parquet"]
)
def test_what_pandas_writes(name):
    frame = need("pandas").DataFrame({"id": list(EXPECTED), "duration": list(EXPECTED.values())})
    {
        "a.csv": lambda: frame.to_csv(name),
        "a.tsv.gz": lambda: frame.to_csv(name, sep="\t", decimal=",", index=False),
        "a.jsonl": lambda: frame.to_json(name, orient="records", lines=True),
        "a.json": lambda: frame.to_json(name, orient="records", indent=2),
        "keyed.json": lambda: frame.set_index("id").to_json(name, orient="index"),
        "a.parquet": lambda: frame.to_parquet(name),
    }[name]()
    assert items(read_corpus(name)) == EXPECTED


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.tsv", "007\t1.5\nNA\t12.25\nc\t3\n"),
        ("a.txt", "007 1,5\nNA 12,25\nc 3\n"),
        ("a.txt", "007,1.5\nNA,12.25\nc,3\n"),
        ("a.csv", "My lengths\n007;1,5\nNA;12,25\nc;3\n"),
        ("a.json", json.dumps(EXPECTED)),
        ("a.yaml", "007: 1.5\nNA: 12.25\nc: 3\n"),
    ],
)
def test_ids_and_lengths_without_a_header(name, content):
    need("yaml")
    assert items(read(name, content)) == EXPECTED


def test_the_description_names_format_column_and_unit():
    said = read("a.tsv", "id\tduration\tcharacters\na\t1\t9\nb\t2\t8\n").describe()
    assert "TSV table, lengths from column 'duration', in seconds" in said
    assert "--column also takes characters" in said
    counted = read_corpus("a.tsv", column="Characters")
    assert (counted.unit, counted.lengths.dtype.kind) == ("characters", "i")
    assert "--unit names it" in read("b.csv", "length\n1\n2\n").describe()
    assert read_corpus("b.csv", unit="ms").lengths.tolist() == [0.001, 0.002]
    assert read_corpus("b.csv", per_second=100).unit == "seconds"
    assert "placeholder" in read("c.csv", "id,duration\na,1.0\nb,1.0\n").describe()


def test_the_first_column_gives_the_ids_only_if_it_can():
    assert read("a.csv", "who,duration\nanna,1\nbo,2\n").ids == ["anna", "bo"]
    for second in ("anna", ""):
        corpus = read("a.csv", f"who,duration\nanna,1\n{second},2\n")
        assert corpus.ids == ["0", "1"] and "--id-column" in corpus.describe()


def test_a_text_column_can_be_counted():
    write("a.jsonl", json_lines({"text": "a b c", "title": "hello"}, {"text": "", "title": "x"}))
    assert read_corpus("a.jsonl", unit="words").lengths.tolist() == [3, 0]
    assert read_corpus("a.jsonl", unit="characters", column="title").lengths.tolist() == [5, 1]


@pytest.mark.parametrize(
    ("content", "flag", "options", "lengths"),
    [
        ("id,src_len,tgt_len\na,1,2\n", "--column", {"column": "tgt_len"}, [2]),
        ("name,size\na,4\n", "--column", {"column": "size"}, [4]),
        ("a,3,4\nb,5,6\n", "--column", {"column": "3"}, [4, 6]),
        ('id,length\na,"1,234"\n', "--decimal", {"decimal": ","}, [1.234]),
        ('id,length\na,"1,234"\n', "--decimal", {"decimal": "."}, [1234]),
        ("id;length\na;48.000\nb;960\n", "--decimal", {"decimal": ","}, [48000, 960]),
        ("id,n_frames\na,1.300\n", "--decimal", {"decimal": ","}, [1300]),
        ("id,duration_ms\na,900.000\n", "--decimal", {"decimal": "."}, [0.9]),
        ("start_ms,end_ms\n1.000,2.500\n", "--decimal", {"decimal": ","}, [1.5]),
        ("1,5\n2,25\n", "--decimal", {"decimal": ","}, [1.5, 2.25]),
        ("1,5\n2,25\n", "--format table", {"format": "table"}, [5, 25]),
        ("id,u,length\na,x,1\na,y,2\n", "--id-column", {"id_column": "u"}, [1, 2]),
    ],
)
def test_ambiguity_names_the_flag_that_settles_it(content, flag, options, lengths):
    assert flag in refusal(write("a.csv", content))
    assert read_corpus("a.csv", **options).lengths.tolist() == lengths


@pytest.mark.parametrize(
    ("content", "lengths"),
    [
        ("id;duration\na;1,234\nb;2,345\n", [1.234, 2.345]),
        ("id;duration\na;1.234\nb;2.345\n", [1.234, 2.345]),
        ("id;length\na;1.234,5\nb;1.000\n", [1234.5, 1000]),
        ('id,num_samples\na,"48,000"\nb,960\n', [48000, 960]),
        ("id;num_samples\na;48.000\nb;1 600\nc;1.000.000\n", [48000, 1600, 1000000]),
        ("duration\n1,5\n2,25\n", [1.5, 2.25]),
    ],
)
def test_a_column_shows_its_decimal_mark(content, lengths):
    assert read("a.csv", content).lengths.tolist() == lengths


@pytest.mark.parametrize(
    "row",
    ["b,", "b,nan", "b,inf", "b,-1", "b,1_0", "b,x", "b", "b,1,5", ",2", "a,2", '"b,2'],
)
def test_a_bad_row_is_placed_and_can_be_skipped(row):
    message = refusal(write("a.csv", f"id,duration\n\na,1\n{row}\nc,3\nd,4\n"))
    assert message.startswith("a.csv, line 4: ") and "--skip-bad" in message
    corpus = read_corpus("a.csv", skip_bad=True)
    assert items(corpus) == {"a": 1, "c": 3, "d": 4}
    assert "skipped 1 bad item, first a.csv, line 4" in corpus.describe()


@pytest.mark.parametrize(
    "row",
    [
        *('{"id": "b"', "[1]", '{"id": "b"}', '{"duration": 1}', '{"id": null, "duration": 1}'),
        *(f'{{"id": "b", "duration": {value}}}' for value in ("NaN", "true", "[1]", "1e999")),
        pytest.param('{"id": "b", "x": ' + "[" * 200_000, id="deep"),
    ],
)
def test_a_bad_json_line_is_placed_and_can_be_skipped(row):
    write("a.jsonl", f'{{"id": "a", "duration": 1}}\n{row}\n{{"id": 7, "duration": "3"}}\n')
    assert refusal("a.jsonl").startswith("a.jsonl, line 2: ")
    assert items(read_corpus("a.jsonl", skip_bad=True)) == {"a": 1, "7": 3}


def test_places_in_a_json_document():
    repeated = write("a.json", '{\n"a": {"duration": 1},\n"a": {"duration": 2}\n}')
    assert "line 3: duplicate id 'a', first at a.json, line 2" in refusal(repeated)
    nested = write("c.json", '{"data": {\n"a": {"duration": 1},\n"a": {"duration": 2}\n}}')
    assert "line 3: duplicate id 'a', first at c.json, line 2" in refusal(nested)
    assert "line 3: not valid JSON" in refusal(write("b.json", '[\n{"duration": 1},\n{"dur'))


def test_an_unbalanced_quote_in_a_tsv_swallows_nothing():
    corpus = read("a.tsv", 'id\tduration\ttext\na\t1\t"Well\nb\t2\tno\nc\t3\tyes"\n')
    assert corpus.texts == ['"Well', "no", 'yes"']


@pytest.mark.parametrize(
    ("text", "encoding"), [("привет мир", "cp1251"), ("你好", "gbk"), ("café", "cp1252")]
)
def test_another_encoding_is_asked_for(text, encoding):
    message = refusal(write("a.csv", f"id,duration,text\na,1.5,{text}\n".encode(encoding)))
    assert message.startswith("a.csv, line 2: not valid utf-8")
    assert "--encoding: cp1252" in message
    assert read_corpus("a.csv", encoding=encoding).texts == [text]


@pytest.mark.parametrize(
    ("header", "row", "length", "unit"),
    [
        ("StartTime,EndTime", '"00:59:59,255","1:00:00,755"', 1.5, "seconds"),
        ("start_sample,stop_sample,start_timestamp,stop_timestamp", "0,9,0:01,0:03", 2, "seconds"),
        ("Begin Time (s),End Time (s)", "1.25,2", 0.75, "seconds"),
        ("onset,offset", "1.25,2", 0.75, "seconds"),
        ("tmin,tmax", "1.25,2", 0.75, "seconds"),
        ("start_ms,end_ms", "500,2000", 1.5, "seconds"),
        ("start_frame,end_frame", "5,20", 15, "frames"),
    ],
)
def test_a_start_and_an_end(header, row, length, unit):
    corpus = read("a.csv", f"id,{header}\na,{row}\n")
    assert (items(corpus), corpus.unit) == ({"a": length}, unit)


def test_an_offset_that_is_an_end_does_not_place_the_audio():
    audio = read("a.csv", "filename,onset,offset\na.wav,1,3\n").locate_audio(0)
    assert (audio.start, audio.duration) == (1, 2)


def test_a_counter_is_no_id_but_copied_rows_are_duplicates():
    rows = "0,1.5\n1,2\n0,3\n1,4\n"
    corpus = read("a.csv", f"Utterance_ID,duration\n{rows}")
    assert items(corpus) == {"0": 1.5, "1": 2, "2": 3, "3": 4} and "positions" in corpus.describe()
    assert "duplicate id" in refusal("a.csv", id_column="Utterance_ID")
    assert "duplicate id" in refusal(write("b.csv", "id,duration\n" + "a,1\nb,2\nc,3\n" * 2))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.jsonl", json_lines(*({"tokens": ["x"], "input_ids": [7] * n} for n in (3, 1)))),
        ("a.json", json_lines({"input_ids": [[7, 8, 9]]}, {"input_ids": [[7]]})),
        ("a.jsonl", json_lines({"tokens": ["a b", "c", "d"]}, {"tokens": ["e"]})),
        ("a.csv", 'input_ids,label\n"[7, 8, -100]",0\n[7],1\n'),
        ("a.csv", 'input_ids,label\n"[ 7  8\n 9]",0\n[7],1\n'),
        ("a.tsv", "tokens\tlabel\n['a', ',', \"it's\"]\t0\n['b']\t1\n"),
        ("a.tsv", "tokens\tlabel\n['a' ',' \"it's\"]\t0\n['b']\t1\n"),
    ],
)
def test_a_column_of_lists(name, content):
    corpus = read(name, content)
    assert (corpus.lengths.tolist(), corpus.unit) == ([3, 1], "tokens")


def test_a_list_that_numpy_printed_in_part_is_bad():
    assert "line 3" in refusal(write("a.csv", "id,input_ids\na,[7 8]\nb,[7 8 9 ... 7 8 9]\n"))


@pytest.mark.parametrize(
    "row",
    [
        {"messages": [{"role": "user", "content": "a b"}, {"role": "bot", "content": "c d e"}]},
        {"messages": [{"content": [{"type": "text", "text": "a b"}]}, {"content": "c d e"}]},
        {"system": "a", "conversations": [{"from": "human", "value": "b c d e"}]},
        {"instruction": "a b", "input": "", "output": "c d e", "category": "not counted"},
        {"prompt": "a b", "completion": "c d e"},
    ],
)
def test_chats_and_instructions_are_counted_in_words(row):
    corpus = read("a.jsonl", json_lines(row, row))
    assert (corpus.lengths.tolist(), corpus.unit) == ([5, 5], "words")
    assert "words are not tokens" in corpus.describe()


@pytest.mark.slow
def test_lists_and_chats_in_parquet():
    arrow, parquet = need("pyarrow"), need("pyarrow.parquet")
    parquet.write_table(arrow.table({"input_ids": [[7, 8], []]}), "a.parquet")
    parquet.write_table(arrow.table({"messages": [[{"content": "a b c"}]]}), "b.parquet")
    assert [read_corpus(f"{name}.parquet").lengths.tolist() for name in "ab"] == [[2, 0], [3]]
