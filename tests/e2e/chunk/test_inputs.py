"""Inputs that are packed, are not text or do not stay as they are, and misplaced placeholders."""

import bz2
import gzip
import io
import lzma
import os
import shlex
import sys
import tarfile

import pytest

from swath.cli.main import main
from swath.commands.chunk.input import ChunkInput
from swath.model.errors import SwathError
from swath.tables.opening import Unpacked

LINES = b"".join(b"%d\n" % n for n in range(6))


def tarred(data):
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w") as archive:
        member = tarfile.TarInfo("lines")
        member.size = len(data)
        archive.addfile(member, io.BytesIO(data))
    return packed.getvalue()


def unpacked(path):
    with open(path, "rb") as file:
        return b"".join(Unpacked(file, "it").pieces)


@pytest.mark.parametrize("pack", [gzip.compress, bz2.compress, lzma.compress])
def test_every_stream_is_unpacked_or_its_damage_is_told(tmp_path, pack):
    large = b"x" * 3_000_000
    (path := tmp_path / "in").write_bytes(pack(large) + bytes(4) + pack(LINES))
    assert unpacked(path) == large + LINES
    for rest in (b"plain text, and more\n", pack(LINES)[:-2]):
        path.write_bytes(pack(large) + rest)
        with pytest.raises(SwathError, match="is damaged"):
            unpacked(path)


def test_a_pipe_that_is_packed_twice_is_unpacked_and_parts_are_numbered(user):
    stdin = gzip.compress(lzma.compress(LINES))
    check = 'cmp "$SWATH_IN" part_{#}'
    user.swath("chunk", "--lines", "4", "--check", check, 'cat > "part_{#}"', stdin=stdin)
    assert (user.lines_of("part_1"), user.lines_of("part_2")) == (list("0123"), list("45"))


@pytest.mark.parametrize(
    ("content", "words", "complaint"),
    [
        (b"\x28\xb5\x2f\xfd\n", "cat", "in is Zstandard data, which has no lines.*zstd -dc"),
        (gzip.compress(tarred(LINES)), "cat", "in is a tar archive in gzip"),
        (gzip.compress(b"BAM\x01\n"), "cat", "samtools view"),
        (b"PAR1\x15\n", "cat", "a Parquet file"),
        ("a\nb\n".encode("utf-16"), "cat", "UTF-16 text"),
        (b"##source=x\n#CHROM\tPOS\n", "--header cat", "that is blank or a comment"),
        (b"# run 4\na,b\n1,2\n", "--header cat", "that is blank or a comment"),
        (LINES, "'wc -l {}'", "the command has {}, but chunk fills only {#}"),
        (LINES, "'cat > part{1}'", "the command has {1}"),
        (LINES, "'jq {id} > {part}.json'", "the command has {part}"),
        (LINES, "--check 'test -s {.}.out' cat", "check has {.}.*SWATH_OUT"),
        (LINES, "--setup 'mkdir {#}' cat", "setup has {#}"),
        (LINES, "-o 'out_{#}' cat", "-o has {#}"),
        (LINES, "-o s3://bucket/out cat", "is a web address"),
        (LINES, "-i https://localhost/in cat", "is a web address"),
        (LINES, "-o no/such/../../in cat", "the same file as the input"),
        (LINES, "-o in/ cat", "the same file as the input"),
        (LINES, "-o link cat", "the same file as the input"),
        (LINES, "-o draft cat", "the same file as the input"),
    ],
    ids=lambda value: value if isinstance(value, str) else "bytes",
)
def test_it_is_refused_before_any_part_runs(user, monkeypatch, capfd, content, words, complaint):
    monkeypatch.chdir(user.folder)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(user.config))
    path = user.write("in", content)
    os.symlink("in", "link")
    os.link("in", ".draft.swath-partial")
    line = ["swath", "chunk", "--lines", "1", "-i", "in", *shlex.split(words)]
    monkeypatch.setattr(sys, "argv", line)
    assert main() == 2
    said = capfd.readouterr().err
    assert all(part in said for part in complaint.split(".*"))
    assert path.read_bytes() == content and not user.stored()


def test_parts_of_another_version_are_neither_printed_nor_reused(user):
    user.write("in", "old\n" * 4)
    user.write("next", "new\n" * 4)
    command = "cat; [ ! -e next ] || { mv in aside; mv next in; }"
    words = ("chunk", "-j", "1", "--lines", "1", "--resume", "-i", "in", command)
    done = user.swath(*words, code=2)
    assert "new" not in done.lines and "while its parts ran" in done.stderr
    os.replace(user.folder / "aside", user.folder / "in")
    assert user.swath(*words).lines == ["old"] * 4


def test_a_header_of_the_commands_own_and_cells_with_line_breaks_pass_through_a_run(user):
    table = b'id,text\n1,"a\nb"\n2,"c\n\nd"\n3,e\n'
    done = user.swath("chunk", "--header", "--lines", "2", "sed '1s/.*/x,y/'", stdin=table)
    assert done.stdout == table.replace(b"id,text", b"x,y")


@pytest.mark.parametrize(
    ("content", "note"),
    [
        (b"Run 4,,\na,b,c\n1,2,3\n", "gets 'Run 4,,' as its header"),
        (bytes(range(256)), "does not look like text"),
        (b"a,b\n1,2\n", ""),
    ],
    ids=["title", "binary", "table"],
)
def test_a_doubtful_input_is_told_of(tmp_path, capsys, content, note):
    (tmp_path / "in").write_bytes(content)
    ChunkInput(str(tmp_path / "in"), "/").check_header()
    said = capsys.readouterr().err
    assert note in said and bool(said) == bool(note)
