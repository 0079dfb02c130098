"""Sheets with comments, sections or no header, and files that are no sheets."""

import bz2
import gzip
import io
import lzma
import zipfile

import openpyxl
import pytest

from swath.model.errors import SwathError
from swath.tables.reading import read_table

CLEAN = "sample,reads\nA,a.fq\nB,b.fq\n"
ROWS = [("A", "a.fq"), ("B", "b.fq")]


def zipped(name, content, method=zipfile.ZIP_STORED):
    with zipfile.ZipFile(data := io.BytesIO(), "w", method) as archive:
        archive.writestr(name, content)
    return data.getvalue()


def ods(*rows, hidden=""):
    names = "office", "style", "table", "text"
    spaces = [f'xmlns:{n}="urn:oasis:names:tc:opendocument:xmlns:{n}:1.0"' for n in names]
    spaces.append('xmlns:c="urn:org:documentfoundation:names:experimental:calc:xmlns:calcext:1.0"')
    rest = '<table:table-cell table:number-columns-repeated="16000"/>'
    body = "".join(f"<table:table-row>{row}{rest}</table:table-row>" for row in rows)
    return zipped(
        "content.xml",
        f'<office:document-content {" ".join(spaces)}><style:style style:name="off">'
        '<style:table-properties table:display="false"/></style:style>'
        f'<office:body><office:spreadsheet><table:table table:name="One">{body}'
        f'<table:table-row table:number-rows-repeated="1048000">{rest}</table:table-row>'
        '</table:table><table:table table:name="Two" table:style-name="off">'
        f"<table:table-row>{hidden}</table:table-row></table:table>"
        "</office:spreadsheet></office:body></office:document-content>",
    )


def cells(*texts, attributes=""):
    return "".join(
        f"<table:table-cell {attributes}><text:p>{text}</text:p></table:table-cell>"
        for text in texts
    )


SAME_ROWS = {
    "comment with a comma": "# run 4, redone\n" + CLEAN,
    "comment with more commas": "#run 4, redone, twice\n" + CLEAN,
    "comments with other separators": "# a;b\n# c;d\n# e;f\n# g;h\n" + CLEAN,
    "title and comment": "Run 4\n# redone, twice\n" + CLEAN,
    "comments between rows": "sample,reads\n#cases\nA,a.fq\n# B is late, by a day, or two\nB,b.fq",
    "quotes in comments": 'sample,reads\n# one,"\nA,a.fq\n# two",three\nB,b.fq\n',
    "row behind a # and a space": CLEAN + "# C,c.fq\n",
    "comment as Excel saves it": CLEAN + '"# late, by a day",\n',
    "header with a #": "#sample,reads\nA,a.fq\nB,b.fq\n",
    "header as NumPy writes it": "# sample,reads\nA,a.fq\nB,b.fq\n",
    "header as in VCF": '##x=<a,b="c, d">\n' * 60 + "#ID\tFILE\nA\ta.fq\nB\tb.fq\n",
    "QIIME 2": "#SampleID\treads\n#q2:types\tcategorical\n#a note\nA\ta.fq\nB\tb.fq\n",
    "Illumina": f"[Header]\nDate,May\n\n[Reads]\n151\n[Data]\n{CLEAN}[Settings]\nAdapter,ACGT\n",
    "Illumina 2": "[Header];\nVersion;2\n[BCLConvert_Data];\n" + CLEAN.replace(",", ";"),
    "aligned": "# run 4\nSample ID  reads\n---------  -----\nA          a.fq\nB          b.fq\n",
    "aligned by one space at least": "sample reads\nA      a.fq\nB      b.fq\n",
    "gzip": gzip.compress(CLEAN.encode()),
    "bzip2": bz2.compress(CLEAN[:9].encode()) + bz2.compress(CLEAN[9:].encode()),
    "xz": lzma.compress(CLEAN.encode()),
    "ods": ods(cells("sample", "reads"), *(cells(*r) for r in ROWS), hidden=cells("x", "y")),
}


@pytest.fixture
def read(tmp_path):
    def read(content):
        (tmp_path / "sheet").write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(str(tmp_path / "sheet")).rows

    return read


@pytest.mark.parametrize("form", SAME_ROWS)
def test_a_sheet_gives_just_its_samples(read, form):
    assert read(SAME_ROWS[form]) == ROWS


@pytest.mark.parametrize(
    ("content", "firsts"),
    [
        ("colour,n\nred,1\n#FF0000,2\n", ["red", "#FF0000"]),
        ('tag,n\na,1\n"#b",2\n', ["a", "#b"]),
        ("channel,n\n#general,1\n#random,2\n", ["#general", "#random"]),
        ("n,tag\n1,#a\n2,# b\n", ["1", "2"]),
        ("list\n[a]\n[b]\n", ["[a]", "[b]"]),
        ("gene,a.bam,b.bam\nTP53,1,2\n", ["TP53"]),
        ("country,2023\nFR,12\n", ["FR"]),
        ("sample  reads\nA       1.fq,2.fq\nB       3.fq,4.fq\n", ["A", "B"]),
    ],
)
def test_values_are_not_taken_for_comments_sections_or_a_missing_header(read, content, firsts):
    assert [row[0] for row in read(content)] == firsts


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN + "#C,c.fq\n", "line 4: '#C' could be a value, or start a row that is commented"),
        ("id,n\n100235,1\n#100234,2\n", "line 3: '#100234' could be a value"),
        ("id,n\nXY1235,1\n#AB1234,2\n", "line 3: '#AB1234' could be a value"),
        ("who,n\nmum,1\n#dad,2\n", "line 3: '#dad' could be a value"),
        ("#id,file\n#A,a.fq\nB,b.fq\n", "line 2: '#A' could be a value"),
        ("#old,header\n" + CLEAN, "line 1: '#old' could start a comment or the header"),
        ("# who, what\nann,tea\nbob,milk\n", "line 1: '# who' could start a comment or the header"),
        ("Run 4, May\n" + CLEAN, "line 2: this row looks like the header, and line 1 like a title"),
        ("# run 4\nsample\nA\n", "line 1: with one column, '# run 4' could be"),
        ("[A_Data]\n" + CLEAN + "[B_Data]\n" + CLEAN, r"sections \(\[A_Data\], \[B_Data\]\)"),
        (CLEAN + "[Controls],\nC,c.fq\n", "line 4: this sheet has sections"),
        ("liver,liver.fq\nbrain,brain.fq\n", "line 1: the first row must be a header"),
        ("S1,0.5\nS2,10\n", "must be a header, but 'S1, 0.5' looks like data"),
        ("/data/a\n/data/b\n", "must be a header"),
        ("a.fq,b.fq\n", "must be a header"),
        ("a  b  c\n1  2  3\n4     6\n", "line 3: spaces seem to separate the columns"),
        ("sample|reads\nA|a\n", r"say so in a first line: sep=\|"),
        ('[\n {"sample": "A"},\n {"sample": "B"}\n]', "is JSON"),
        ('{"sample": "A"}\n{"sample": "B"}\n', "is JSON"),
        ("- sample: A\n- sample: B\n", "is YAML"),
        ("samples:\n  A: a.fq\n", "is YAML"),
        ("<!DOCTYPE html>\n<table>", "is HTML"),
        ("| sample | reads |\n|:--|---|\n| A | a.fq |\n", "is Markdown"),
        ("```csv\nsample\nA\n```\n", "is Markdown"),
        ("version https://git-lfs.github.com/spec/v1\nsize 9\n", "Git LFS"),
        (b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1", "is an .xls workbook"),
        (b"PAR1\x15\x04", "is a Parquet file"),
        (zipped("samples.csv", CLEAN), "is a zip archive, but no .xlsx or .ods workbook"),
        (gzip.compress(CLEAN.encode())[:-4], "gzip data is damaged"),
        (ods(cells("a"), cells("#N/A", attributes='c:value-type="error"')), "row 2.*shows #N/A"),
        (ods(cells("a", attributes='table:number-columns-repeated="99999999"')), "has over 20,0"),
    ],
    ids=lambda value: value if isinstance(value, str) else "bytes",
)
def test_what_cannot_be_told_or_read_is_refused_with_its_cause(read, content, message):
    with pytest.raises(SwathError, match=f"sheet.*{message}"):
        read(content)


@pytest.mark.parametrize(
    ("shown", "attributes", "text"),
    [
        ("007", 'office:value-type="float" office:value="7"', "007"),
        ("1,50", 'office:value-type="float" office:value="1.5"', "1.5"),
        ("01.03.24", 'office:value-type="date" office:date-value="2024-03-01"', "2024-03-01"),
        ('a<text:s text:c="2"/><text:span>b</text:span>c', "", "a  bc"),
    ],
)
def test_the_cells_of_an_ods_workbook_become_text(read, shown, attributes, text):
    twice = f'{attributes} table:number-columns-repeated="2"'
    assert read(ods(cells("x", "y"), cells(shown, attributes=twice))) == [(text, text)]


@pytest.mark.parametrize(
    ("content", "note"),
    [
        (CLEAN, ""),
        (CLEAN + "# of reads,12\n", "line 4: this row is left out as a comment"),
        ("sample,reads\n#A,a.fq\n", "line 2: every row starts with #"),
        (CLEAN + "//C,c.fq\n", "line 4: this row is a task"),
        ("sample,mass\n,kg\nA,1\n", "line 2: this may be a row of units"),
        ("sample,mass\nA,1\nTotal,1\n", "line 3: this may be a row of totals"),
        ("full name\nAnn Lee\n", "'full name' is one column"),
    ],
)
def test_a_choice_that_could_be_wrong_is_told(read, capsys, content, note):
    read(content)
    said = capsys.readouterr().err
    assert note in said and bool(said) == bool(note)


@pytest.mark.parametrize("method", [zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA])
def test_a_workbook_with_any_one_byte_damaged_gives_a_message(read, method):
    sound = zipped("content.xml", "<a>" + "text " * 20 + "</a>", method)
    for position in range(4, len(sound)):
        with pytest.raises(SwathError, match="sheet"):
            read(sound[:position] + bytes([sound[position] ^ 0x55]) + sound[position + 1 :])


def test_a_workbook_that_its_parsers_cannot_follow_gives_a_message(read):
    book = openpyxl.Workbook()
    book.active["A1"] = 1e18
    book.active["A1"].number_format = "[h]:mm:ss"
    book.save(endless_time := io.BytesIO())
    unknown_encoding = zipped("content.xml", '<?xml version="1.0" encoding="none"?><a/>')
    deep = ods(cells("<a>" * 3000 + "</a>" * 3000))
    for content in (endless_time.getvalue(), unknown_encoding, deep):
        with pytest.raises(SwathError, match=r"cannot read .* workbook"):
            read(content)


def test_a_command_that_names_no_column_is_told_which_row_is_the_header(user):
    user.write("pairs", "ann,tea\nbob,milk\n")
    done = user.swath("map", "-q", "--table", "pairs", "echo {1} {2}")
    assert done.lines == ["bob milk"] and "header, and gives no task: ann, tea" in done.stderr
    assert not user.swath("map", "-q", "--table", "pairs", "echo {tea/.}").stderr


def test_a_web_address_is_named_as_one():
    with pytest.raises(SwathError, match=r"is a web address, not a file. Download it"):
        read_table("https://localhost/samples.csv")


@pytest.mark.parametrize(
    "text", ["pair,tumor.bam\nA,t1.bam\nB,t2.bam\n", "field,missing\nname,unknown\nage,3\n"]
)
def test_a_header_that_is_only_a_little_like_data_is_taken_and_named(text, tmp_path, capsys):
    (tmp_path / "sheet.csv").write_text(text)
    assert len(read_table(str(tmp_path / "sheet.csv")).rows) == 2
    assert "is taken as the header" in capsys.readouterr().err
