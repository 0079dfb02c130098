import gzip
import os
from collections import Counter

import pytest

from tests.support.waiting import until

AWKWARD = b"crlf\r\n\n\xff\xfe\0 not text\n" + b"long" * 300_000 + b"\nno last newline"
NUMBERS = "".join(f"{n}\n" for n in range(1, 7))
FILES = ("-i", "in.txt", "-o", "out.txt")


def chunk(user, *words, **options):
    return user.swath("chunk", *words, **options)


def names(user):
    return sorted(path.name for path in user.folder.iterdir() if path.name != ".swath")


@pytest.mark.on("local", "slurm")
def test_200_parts_one_of_which_fails_its_check_once_merge_to_what_one_pipe_gives(site, user):
    user.write("in.txt", "".join(f"line {n}\n" for n in range(200_000)))
    command = (
        'echo $SWATH_INDEX >> ran; [ "$SWATH_INDEX $SWATH_ATTEMPT" != "77 1" ] || read; tr a-z A-Z'
    )
    check = '[ "$(wc -c < "$SWATH_IN")" = "$(wc -c < "$SWATH_OUT")" ]'
    flags = ("--on", site.on, "--chunks", "200", "--check", check, "--retries", "1")
    assert "200 done" in chunk(user, *flags, *FILES, command).stderr
    one_pipe = user.run("sh", "-c", "tr a-z A-Z < in.txt").stdout
    assert (user.folder / "out.txt").read_bytes() == one_pipe
    assert Counter(user.lines_of("ran")) == {str(n): 1 + (n == 77) for n in range(200)}
    assert len(user.stored()) <= 50
    assert not (user.folder / ".swath/files").exists()


@pytest.mark.parametrize("packing", [bytes, gzip.compress], ids=["plain", "gzip"])
@pytest.mark.parametrize("source", ["in", "-"])
def test_any_bytes_pass_unchanged_and_no_copy_stays(user, source, packing):
    user.write("in", packing(AWKWARD))
    stdin = packing(AWKWARD) * (source == "-")
    assert chunk(user, "--lines", "2", "-i", source, "cat", stdin=stdin).stdout == AWKWARD
    assert not list(user.folder.glob(".swath/files/*/*"))


def test_every_part_gets_the_header_and_the_output_keeps_one(user):
    table = b"name,n\r\na,1\r\nb,2\r\nc,3\r\n"
    flags = ("--header", "--lines", "1")
    assert chunk(user, *flags, "tee seen-$SWATH_INDEX", stdin=table).stdout == table
    assert (user.folder / "seen-2").read_bytes() == b"name,n\r\nc,3\r\n"
    # A command that prints no header loses no line.
    assert chunk(user, *flags, "tail -n 1", stdin=table).lines == ["a,1", "b,2", "c,3"]


def test_fasta_records_stay_whole_and_fastq_is_refused(user):
    words = ("--lines", "2", "--record-start", ">", "echo {%} $(cat)")
    done = chunk(user, "-j1", *words, stdin=b">a\nAC\nGT\n>b\n>c >\nA\n>d\nC")
    assert done.lines == ["1 >a AC GT", "1 >b >c > A", "1 >d C"]
    assert "--record-lines 4" in chunk(user, *words, stdin=b"@a\nA\n+\n>\n", code=2).stderr
    assert "no line near the top" in chunk(user, *words, stdin=b"a\nb\n").stderr


def test_records_stay_whole(user):
    reads = b"".join(b"@read%d\nACGT\n+\n@@@@\n" % n for n in range(5))
    done = chunk(user, "--size", "25", "--record-lines", "4", "wc -l", stdin=reads)
    assert done.lines == ["8", "8", "4"]


def test_an_empty_input_gives_an_empty_output(user):
    user.write("in.txt", "")
    user.write("out.txt", "old")
    assert "no tasks" in chunk(user, "--chunks", "3", *FILES, "wc").stderr
    assert user.lines_of("out.txt") == []


def test_a_command_need_not_read_all_of_its_part(user):
    user.write("in.txt", "first\n" + "more\n" * 500_000)
    assert chunk(user, "--chunks", "1", "-i", "in.txt", "head -n 1").lines == ["first"]


def test_a_failed_run_keeps_the_old_output_and_resume_redoes_only_what_is_missing(user):
    user.write("in.txt", NUMBERS)
    user.write("out.txt", "old").chmod(0o640)
    command = "echo $SWATH_INDEX >> ran; cat; [ $SWATH_INDEX != 1 ] || [ -e mended ]"
    words = ("--lines", "2", "--resume", *FILES, command)
    failed = chunk(user, "--on-error", "ignore", *words, code=1)
    assert "bytes 4 to 8 of in.txt" in failed.stderr
    assert (user.lines_of("out.txt"), names(user)) == (["old"], ["in.txt", "out.txt", "ran"])
    user.write("mended", "")
    chunk(user, *words)
    assert (user.folder / "out.txt").read_text() == NUMBERS
    assert (user.folder / "out.txt").stat().st_mode & 0o777 == 0o640
    assert sorted(user.lines_of("ran")) == list("0112")
    user.write("in.txt", NUMBERS.replace("6", "7"))
    chunk(user, *words)
    assert user.lines_of("out.txt") == list("123457")


def test_standard_output_stops_at_a_failed_part_and_a_pipe_resumes_by_its_content(user):
    words = ("--lines", "2", "--resume", "cat; [ $SWATH_INDEX != 1 ] || [ -e mended ]")
    assert chunk(user, *words, stdin=NUMBERS.encode(), code=1).lines == ["1", "2"]
    user.write("mended", "")
    done = chunk(user, *words, stdin=NUMBERS.encode())
    assert done.lines == list("123456") and "1 done, 2 reused" in done.stderr
    assert chunk(user, *words, stdin=b"a\nb\n").lines == ["a", "b"]


def test_an_input_that_changes_in_mid_run_gives_no_output(user):
    user.write("in.txt", NUMBERS)
    done = chunk(user, "--chunks", "1", *FILES, "cat; echo 7 >> in.txt", code=2)
    assert "in.txt changed while its parts ran" in done.stderr
    assert names(user) == ["in.txt"]


def test_a_killed_drivers_draft_is_replaced_by_the_one_that_adopts(user):
    user.write("in.txt", NUMBERS)
    command = "echo >> ran; until [ -e gate ] || [ ! -e ran ]; do sleep 0.1; done; cat"
    words = ("chunk", "--lines", "3", "-j", "2", "--resume", *FILES, command)
    first = user.start_swath(*words)
    until(lambda: len(user.lines_of("ran")) == 2)
    assert "is live" in user.swath(*words, code=2).stderr
    assert ".out.txt.swath-partial" in names(user)
    first.kill()
    user.write("gate", "")
    user.swath(*words)
    assert (user.lines_of("out.txt"), len(user.lines_of("ran"))) == (list("123456"), 2)
    assert names(user) == ["gate", "in.txt", "out.txt", "ran"]


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        ("--lines 2 -i in.txt -o link cat", "the same file as the input"),
        ("--lines 2 -i absent cat", "cannot read absent: No such file"),
        ("--lines 2 -i cut.gz cat", "cannot read cut.gz: Compressed file ended"),
        ("--lines 2 -i in.txt -o no/such/folder cat", "cannot write no/such/folder"),
        ("--lines 2 --chunks 2 -i in.txt cat", "one of --lines, --chunks and --size"),
        ("--lines 6 --record-lines 4 -i in.txt cat", "Give a multiple of 4"),
        ("--size 0 -i in.txt cat", "--size:"),
        ("--lines 2 -i in.txt", "there is no command"),
    ],
)
def test_bad_input(user, words, complaint):
    os.link(user.write("in.txt", NUMBERS), user.folder / "link")
    user.write("cut.gz", gzip.compress(NUMBERS.encode())[:-9])
    assert complaint in chunk(user, *words.split(), code=2).stderr
    assert user.lines_of("in.txt") == list("123456")
    assert not list(user.folder.glob(".swath/runs/*/manifest*"))
