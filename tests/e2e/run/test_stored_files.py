"""A file in the store that is not what its task made is noticed, and made again."""

import os
from pathlib import Path

import pytest

import swath
from swath import STDOUT, Channel, SwathError
from swath.formats import fields, spec
from swath.formats.checksums import Checksums

pytestmark = pytest.mark.usefixtures("here")
WHOLE = "".join(f"{n}\n" for n in range(1, 20_001))


def make(output="d/table", **settings):
    return swath.shell(output=output, **settings)(lambda: "mkdir d; seq 20000 > d/table")()


def stored(name="table"):
    (path,) = Path(".swath/files").rglob(name)
    return path


@pytest.mark.parametrize("output", ["d/table", "d"])
@pytest.mark.parametrize("text", [WHOLE[:4096], WHOLE.replace("7", "8")], ids=["cut", "changed"])
def test_a_damaged_file_is_made_again_and_never_published(output, text):
    swath.run(make(output, publish="out"))
    stored().write_text(text)
    assert swath.run(make(output, publish="out")).succeeded == 1
    assert Path("out/d/table").read_text() == WHOLE


def test_one_that_was_only_touched_or_copied_is_still_reused():
    swath.run(make())
    os.utime(stored(), (1, 1))
    report = swath.run(make() | swath.shell(output=STDOUT)(lambda file: 'tail -n 1 "$file"'))
    assert (report.reused, report.succeeded, report.results) == (1, 1, ["20000\n"])


def test_an_unchanged_file_is_looked_at_once_and_not_read(monkeypatch):
    swath.run(make())
    path, calls = str(stored().absolute()), []
    monkeypatch.setattr(os, "stat", lambda p, call=os.stat, **k: calls.append(p) or call(p, **k))
    monkeypatch.setattr("swath.formats.checksums.content_of", pytest.fail)
    assert swath.run(make()).reused == 1
    assert calls.count(path) == 1


def test_a_task_that_writes_to_a_stored_input_fails_and_the_input_is_made_again():
    report = swath.run(make() | swath.shell(lambda file: 'echo more >> "$file"'))
    assert "its input 'table' was changed in the store" in report.failures[0].message
    assert swath.run(make()).results[0].read_text() == WHOLE


@pytest.mark.parametrize("text", ["small", WHOLE], ids=["small", "large"])
def test_a_file_that_the_driver_made_is_made_again_too(text):
    channel = Channel([text]).concat_files("all").map(lambda file: Path(file).read_text())
    swath.run(channel)
    stored("all").write_text("cut")
    assert swath.run(channel).results == [text]


def test_one_that_changes_during_the_run_is_not_concatenated():
    def spoil(file):
        stored().write_text(WHOLE[::-1])
        return file

    with pytest.raises(SwathError, match="table has changed in the store"):
        swath.run(make().map(spoil).concat_files("all"))


def test_a_reader_of_the_first_format_sees_only_the_fields_that_it_knows():
    old = spec.Item("a", "files/a", lineage="1")
    new = old._replace(modified_ns=5, checksums=Checksums(1, 2, 3, 4))
    (was,), (now,) = (fields.split(spec.encode_outputs([[item]])) for item in (old, new))
    assert fields.split(now) == fields.split(was)
    assert spec.decode_outputs(spec.encode_outputs([[new], [old]])) == [[new], [old]]


def test_a_file_that_cannot_be_made_the_same_way_again_is_named():
    random = swath.shell(output="*.bin")(lambda: "seq 20000 > $RANDOM$RANDOM.bin")
    swath.run(random())
    stored("*.bin").write_text("")
    with pytest.raises(SwathError, match=r"\.bin was lost or changed in the store"):
        swath.run(random())
