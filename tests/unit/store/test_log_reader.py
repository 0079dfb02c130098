"""Whatever happens to a log, its reader gives every intact record and no false one."""

import itertools

from hypothesis import example, given
from hypothesis import strategies as st

from swath.formats import frames, log
from swath.model.tasks import NO_OUTPUT
from swath.store.layout import RunName
from swath.store.logs.outputs import OutputReader
from swath.store.logs.reader import Logs

SALT = 1234
RUN = RunName("run", 1)


class OneLog:
    def __init__(self, data=b""):
        self.data = data

    def expect(self, ranges):
        pass

    def list(self, folder):
        return ["node.log"]

    def read(self, path, offset=0, size=None):
        return self.data[offset:][:size]

    reread = read


class Reader:
    def __init__(self, data=b""):
        self.file = OneLog(data)
        self.outputs = OutputReader(self.file)
        self.logs = Logs(self.file, RUN, SALT, self.outputs)

    def read(self):
        return list(self.logs.read_to_end())

    def ends(self):
        """The output of each task, once no more is awaited."""
        events = [*self.read(), *self.logs.stop_waiting()]
        ends = [event for event in events if isinstance(event.record, log.TaskEnd)]
        assert len({event.record.task for event in ends}) == len(ends)
        return {
            event.record.task: b"".join(self.outputs.read(event.output, log.Stream.STDOUT))
            if event.output != NO_OUTPUT
            else None
            for event in ends
        }


def framed(sequence, record, execution=1, salt=SALT):
    return frames.frame(log.encode(log.Writer(execution, 1, execution), sequence, record), salt)


def end(task, output, chunks=0):
    return log.TaskEnd(task, 1, None, 0, 1.0, 0.5, 10, chunks, "", (output, b"", b"", b""))


def interleaved(outputs):
    """The frames of two elements that share a log."""
    return [framed(n // 2, end(n, output), execution=n % 2) for n, output in enumerate(outputs)]


FORGED = framed(0, end(99, b"forged"), execution=7, salt=SALT + 1)
OUTPUTS = st.binary(max_size=40) | st.sampled_from(
    [FORGED, frames.MARKER, frames.MARKER[:1], frames.MARKER[:3], bytes(30)]
)
SAMPLE = [b"plain", FORGED, b"ends like a marker \xf5", b"", frames.MARKER + b"\xff" * 8]


def check(outputs, harmed):
    """`harmed` has what is left of each frame."""
    whole = interleaved(outputs)
    found = Reader(b"".join(harmed)).ends()
    assert found.items() <= dict(enumerate(outputs)).items()
    assert found.keys() >= {n for n, frame in enumerate(whole) if frame in harmed[n]}


def test_a_cut_or_a_changed_byte_anywhere():
    whole = interleaved(SAMPLE)
    for n, frame in enumerate(whole):
        for at in range(len(frame)):
            check(SAMPLE, [*whole[:n], frame[:at], *[b""] * (len(whole) - n - 1)])
            flipped = frame[:at] + bytes([frame[at] ^ 0x10]) + frame[at + 1 :]
            for rest in (frame[:at], frame[at:], flipped, frame[:at].ljust(len(frame), b"\0")):
                check(SAMPLE, [*whole[:n], rest, *whole[n + 1 :]])


@given(
    st.lists(
        st.tuples(
            OUTPUTS, st.integers(0, 300), st.integers(0, 30), st.binary(max_size=30) | OUTPUTS
        ),
        max_size=8,
    )
)
@example([(b"\xf5", 76, 30, b""), (b"next", 300, 0, b"")])
def test_any_damage_to_any_records(cases):
    outputs = [output for output, *_ in cases]
    harmed = [
        frame[:at] + noise + frame[at + lost :]
        for frame, (_, at, lost, noise) in zip(interleaved(outputs), cases, strict=True)
    ]
    check(outputs, harmed)


@given(st.lists(OUTPUTS, min_size=1, max_size=6), st.data())
def test_holes_that_fill_in_later_lose_nothing_and_repeat_nothing(outputs, data):
    content = b"".join(interleaved(outputs))
    cuts = sorted(data.draw(st.sets(st.integers(0, len(content)), max_size=8)) | {0, len(content)})
    reader, seen, events = Reader(), bytearray(), []
    for start, stop in data.draw(st.permutations(list(itertools.pairwise(cuts)))):
        seen.extend(bytes(max(0, stop - len(seen))))
        seen[start:stop] = content[start:stop]
        reader.file.data = bytes(seen)
        events += reader.read()
    for execution in (0, 1):
        tasks = [event.record.task for event in events if event.writer.execution == execution]
        assert tasks == list(range(execution, len(outputs), 2))


def test_a_task_that_lost_part_of_its_output_has_no_output_at_all():
    chunks = [framed(n, log.Chunk(0, log.Stream.STDOUT, b"part ")) for n in range(2)]
    last = framed(2, end(0, b"last", chunks=2))
    assert Reader(b"".join([*chunks, last])).ends() == {0: b"part part last"}
    assert Reader(chunks[0] + chunks[1][:-1] + last).ends() == {0: None}


def test_a_task_that_prints_its_own_log_repeats_no_record():
    first = framed(0, end(0, b"once"))
    torn_copy = framed(1, end(1, first + b"..."))[:-1]
    assert Reader(first + torn_copy).ends() == {0: b"once"}


def test_records_beyond_a_hole_of_many_blocks_are_read_and_so_is_the_hole_later():
    big = [framed(n, end(n, bytes([n + 1]) * 1_000_000)) for n in range(12)]
    other = framed(0, end(50, b"beyond"), execution=2)
    reader = Reader(bytes(sum(map(len, big))) + other)
    assert [event.record.task for event in reader.read()] == [50]
    reader.file.data = b"".join([*big, other])
    assert [event.record.task for event in reader.read()] == list(range(12))
