"""A temporary file goes once its consumers have succeeded, and is made again only when needed."""

import os
import signal
from pathlib import Path

import pytest

import swath
from swath import STDOUT, Channel, SwathError
from tests.support.waiting import until

LARGE = "seq 20000"  # more than a log holds
RANDOM = "head -c 70000 /dev/urandom"


def stored(folder="."):
    """Return the names of the stored outputs, which are not what a failure has left."""
    names = (path.name for path in Path(folder, ".swath/files").glob("*/*/*"))
    return sorted(name for name in names if name != "left")


def ran():
    """Return the tasks that have run since the last call."""
    log = Path("ran")
    lines = sorted(log.read_text().splitlines()) if log.exists() else []
    log.unlink(missing_ok=True)
    return lines


def noted(name, script):
    return f'echo {name} $sample >> "{os.getcwd()}/ran"; {script}'


def align(samples="ab", fill=LARGE, **settings):
    script = noted("align", f'{fill} > "$sample.bam"')

    @swath.shell(output={"bam": "{sample}.bam"}, **{"temporary": True, **settings})
    def align(sample):
        return script

    return Channel([{"sample": each} for each in samples]) | align


def sort(**settings):
    script = noted("sort", 'sort "$bam" > "$sample.sorted"')

    @swath.shell(output={"ordered": "{sample}.sorted"}, **{"temporary": True, **settings})
    def sort(sample, bam):
        return script

    return sort


def call(script='wc -l < "$ordered"', **settings):
    script = noted("call", script)

    @swath.shell(output={"count": STDOUT}, **settings)
    def call(sample, ordered):
        return script

    return call


def run(channels, **settings):
    return swath.run(channels, quiet=True, **settings)


@pytest.mark.usefixtures("here")
class TestChain:
    def test_files_go_and_a_rerun_does_nothing(self):
        report = run(align() | sort() | call())
        assert [item["count"] for item in report.results] == ["20000\n"] * 2
        assert list(Path(".swath/files").glob("*/*")) == []
        assert len(ran()) == 6
        assert (run(align() | sort() | call()).reused, ran()) == (6, [])
        with pytest.raises(SwathError, match=r"a\.bam is temporary, and has been removed"):
            report.results[0]["bam"].read_text()

    def test_only_the_files_that_a_changed_task_needs_are_made_again(self):
        def pipeline(changed):
            ordered = align() | sort()
            first = ordered.filter(lambda item: item["sample"] == "a")
            return ordered | call(), first | call(f'wc -{changed} < "$ordered"')

        run(pipeline("l"))
        ran()
        assert run(pipeline("c")).results[1][0]["count"] == "108894\n"
        assert (ran(), stored()) == (["align a", "call a", "sort a"], [])
        run(pipeline("c"))
        assert ran() == []

    @pytest.mark.parametrize("on_error", ["finish", "ignore", "stop"])
    def test_a_failed_consumer_keeps_its_input_and_no_more(self, on_error):
        script = f'[ -e "{os.getcwd()}/mended" ]'
        run(align("a") | sort() | call(script, on_error=on_error))
        assert stored() == ["a.sorted"]
        ran()
        Path("mended").touch()
        assert run(align("a") | sort() | call(script)).ok
        assert (ran(), stored()) == (["call a"], [])

    def test_a_failure_while_making_a_file_again_keeps_the_files_before_it(self):
        check = f'[ ! -e "{os.getcwd()}/broken" ]'
        run(align("a") | sort(check=check) | call())
        Path("broken").touch()
        assert not run(align("a") | sort(check=check) | call("true")).ok
        assert stored() == ["a.bam"]

    def test_the_setting_can_be_turned_on_without_running_anything(self):
        run(align(temporary=False) | sort(temporary=False) | call())
        assert len(stored()) == 4
        assert run(align() | sort(temporary=False) | call()).succeeded == 0
        assert stored() == ["a.sorted", "b.sorted"]

    def test_a_result_stays_and_a_file_that_nothing_takes_goes(self):
        bams = align("a")
        report = run([bams, bams | sort() | swath.shell(lambda sample: "true")])
        assert stored() == ["a.bam"]
        assert report.results[0][0]["bam"].read_text().startswith("1\n2\n")

    def test_a_process_without_files_is_refused(self):
        with pytest.raises(SwathError, match="temporary has no files to remove"):
            run(swath.shell(temporary=True)(lambda: "true")())


def waits_until_gone(name):
    """Return a script that succeeds only once no such file is stored."""
    return f"""
        for _ in $(seq 1200); do
            compgen -G "{os.getcwd()}/.swath/files/*/*/{name}" > /dev/null || exit 0
            sleep 0.05
        done; exit 1"""


def by_sample(bams):
    return bams.join(Channel([{"sample": "b", "n": 1}, {"sample": "a", "n": 2}]), "sample")


def by_many(bams):
    return bams.join(Channel([{"sample": each} for each in "aabb"]), "sample", many=True)


ROUTES = {
    "map": lambda bams: bams.map(lambda item: {"bam": [item["bam"]]}),
    "filter": lambda bams: bams.filter(lambda item: item["sample"]),
    "mix": lambda bams: bams.mix(bams),
    "join": by_sample,
    "join many": by_many,
    "product": lambda bams: bams.product(Channel([{"n": 1}, {"n": 2}])),
    "group_by": lambda bams: bams.group_by("sample"),
    "batch": lambda bams: bams.map(lambda item: item["bam"]).batch(1),
    "collect": lambda bams: bams.collect().flatten(),
    "concat_files": lambda bams: bams.concat_files("all"),
    "a step that does not take it": lambda bams: bams | swath.shell(lambda sample: "true"),
    "a step that returns it": lambda bams: bams | swath.python(lambda bam: [bam]),
}


@pytest.mark.usefixtures("here")
class TestConsumers:
    @pytest.mark.parametrize("route", ROUTES)
    def test_a_file_stays_for_its_consumer_and_then_goes_while_the_run_lasts(self, route):
        def pipeline():
            read = swath.shell(output={"last": STDOUT})(lambda bam: 'tail -qn 1 "${bam[@]}"')
            script = waits_until_gone("*.bam")
            lasts = (ROUTES[route](align()) | read).map(lambda item: item["last"])
            return lasts | swath.shell(lambda last: script)

        report = run(pipeline(), max_running=4)
        assert report.ok
        assert set(report.results) == {"20000\n"}
        assert ran() == ["align a", "align b"]
        assert run(pipeline()).succeeded == 0

    def test_a_field_that_no_later_step_takes_does_not_keep_its_file(self):
        counts = (align() | sort() | call(waits_until_gone("$sample.bam"))).view()
        total = counts.map(lambda item: item["count"]).collect() | swath.python(
            lambda all: len(all)
        )
        assert run(total).results == [2]

    def test_a_keyword_argument_stays_for_the_last_task(self):
        def pipeline(n):
            use = swath.shell(lambda n, index: 'test -s "$index"')
            return use(Channel(range(n)), index=align("a").map(lambda item: item["bam"]))

        assert run(pipeline(3), max_running=1).ok
        assert (ran(), stored()) == (["align a"], [])
        assert run(pipeline(6), max_running=1).ok
        assert (ran(), stored()) == (["align a"], [])

    def test_files_stay_for_a_gather_that_a_failure_holds_back(self):
        merge = swath.shell(lambda bams: "true")
        run(align(check="[ $sample = a ]").collect() | merge)
        assert stored() == ["a.bam"]

    @pytest.mark.parametrize("joins", [False, True])
    def test_the_inputs_of_one_task_are_made_again_side_by_side(self, joins):
        def pipeline(script):
            bams = align("abcd").map(lambda item: item["bam"])
            gathered = bams.concat_files(script) if joins else bams.collect()
            return gathered | swath.shell(lambda bams: script)

        run(pipeline("true"))
        report = run(pipeline(":"))
        entries = journal_of(report.name)
        assert [len(each.indices) for each in entries if each.process == "align"] == [4, 4]

    def test_each_file_of_a_task_goes_by_itself(self):
        outputs = {"reads": "reads", "report": "report", "folder": "d", "inner": "d/inner"}
        script = f"mkdir d; {LARGE} | tee reads report > d/inner"
        made = swath.shell(output=outputs, temporary=True)(lambda: script)()
        run(made | swath.shell(lambda reads: "true") | swath.shell(lambda report, inner: "false"))
        assert stored() == ["d", "report"]

    @pytest.mark.parametrize(
        "read",
        [
            lambda bams: bams.map(lambda item: item["bam"].stat()),
            lambda bams: bams.split_lines(9**5),
        ],
    )
    def test_a_file_that_the_driver_reads_stays_since_each_run_reads_it(self, read):
        def pipeline():
            return read(align("a")).map(lambda _: 1) | swath.shell(lambda n: "true")

        run(pipeline())
        assert (run(pipeline()).succeeded, stored()) == (0, ["a.bam"])


def journal_of(name):
    from swath.state.entries import Tasks
    from swath.store import journal
    from swath.store.volumes.folder import Folder

    path = max(Path(".swath").glob(f"runs/{name.partition('@')[0]}@*/journal-1"))
    entries = journal.read(Folder(".swath"), str(path.relative_to(".swath")))
    return [entry for entry, _ in entries if isinstance(entry, Tasks)]


@pytest.mark.usefixtures("here")
class TestOtherBytes:
    def test_an_index_is_made_again_with_its_file_and_then_all_is_reused(self, capfd):
        def pipeline(word):
            index = swath.shell(output={"md5": "md5"})(lambda bam: 'md5sum "$bam" > md5')
            verify = swath.shell(lambda bam, md5: f'md5sum -c "$md5" # {word}')
            return align("a", RANDOM) | index | verify

        for word, count in [("first", 3), ("second", 3), ("second", 0), ("third", 3), ("third", 0)]:
            report = run(pipeline(word))
            assert (report.ok, report.succeeded) == (True, count)
        assert capfd.readouterr().err.count("align did not make the same bytes") == 2

    def test_an_index_of_equal_bytes_is_kept(self):
        def pipeline(word):
            index = swath.shell(output={"md5": "md5"})(lambda bam: 'md5sum "$bam" > md5')
            return align("a") | index | swath.shell(lambda bam, md5: f"# {word}")

        assert [run(pipeline(word)).succeeded for word in "abc"] == [3, 2, 2]

    def test_a_small_file_that_changes_reruns_no_other_consumer(self):
        def pipeline(word):
            script = f"{LARGE} > large; date +%N > small"
            outputs = {"large": "large", "small": "small"}
            made = swath.shell(output=outputs, temporary=True)(lambda: script)()
            return [made | swath.shell(lambda large, small, w=w: f"# {w}") for w in ("", word)]

        assert [run(pipeline(word)).succeeded for word in "abb"] == [3, 2, 0]


@pytest.mark.usefixtures("here")
@pytest.mark.parametrize("mode", ["copy", "link"])
class TestPublished:
    def test_only_the_published_file_stays_and_is_made_again_if_that_is_lost(self, mode):
        def pipeline():
            return align(publish="out", publish_mode=mode) | sort() | call()

        run(pipeline())
        assert (stored(), sorted(os.listdir("out"))) == ([], ["a.bam", "b.bam"])
        ran()
        assert run(pipeline()).succeeded == 0
        Path("out/a.bam").write_text("edited")
        run(pipeline())
        assert (ran(), stored()) == (["align a"], [])
        assert Path("out/a.bam").read_text() == Path("out/b.bam").read_text()
        assert run(pipeline()).succeeded == 0

    @pytest.mark.parametrize("fill", [LARGE, RANDOM])
    def test_making_it_again_for_a_consumer_leaves_later_runs_nothing_to_do(self, mode, fill):
        def pipeline(word):
            bams = align("a", fill, publish="out", publish_mode=mode)
            return bams | swath.shell(output=STDOUT)(lambda bam: f'cksum < "$bam" # {word}')

        reports = [run(pipeline(word)) for word in "abbb"]
        assert ([each.succeeded for each in reports], stored()) == ([2, 2, 0, 0], [])
        assert reports[-1].results == [os.popen("cksum < out/a.bam").read()]

    def test_a_folder_counts_by_the_files_that_it_brought(self, mode):
        make = swath.shell(output="d", temporary=True, publish="out", publish_mode=mode)
        made = make(lambda: f"mkdir d; {LARGE} > d/a; echo > d/b")() | swath.shell(lambda d: "true")
        run(made)
        Path("out/d/mine").touch()
        assert (run(made).succeeded, stored()) == (0, [])
        Path("out/d/b").unlink()
        assert run(made).succeeded == 1
        assert sorted(os.listdir("out/d")) == ["a", "b", "mine"]


PIPELINE = f"""
import os, swath
HERE = os.getcwd()

@swath.shell(output={{"bam": "bam"}}, temporary=True)
def align():
    return f'echo align >> "{{HERE}}/ran"; {LARGE} > bam'

@swath.shell(output={{"ordered": "ordered"}}, temporary=True)
def sort(bam):
    return 'sort "$bam" > ordered'

@swath.shell
def call(ordered, gate):
    return f'''
        touch "{{HERE}}/at $gate"
        until [ -e "{{HERE}}/$gate" ]; do sleep 0.05; done
        test -s "$ordered"
    '''

def main(gate: str):
    return call(align() | sort, gate=gate)
"""


def start_until_gate(user, gate, *words):
    driver = user.start_swath("run", "pipeline.py", f"gate={gate}", *words)
    until((user.folder / f"at {gate}").exists)
    return driver


def test_a_driver_that_takes_over_makes_again_what_the_killed_one_removed(user):
    user.write("pipeline.py", PIPELINE)
    driver = start_until_gate(user, "open", "--name", "one")
    until(lambda: stored(user.folder) == ["ordered"])
    driver.send_signal(signal.SIGKILL)
    driver.wait()
    user.write("pipeline.py", PIPELINE.replace("'sort ", "'sort -r "))
    user.write("open", "")
    user.swath("run", "pipeline.py", "gate=open", "--name", "one")
    assert user.lines_of("ran") == ["align", "align"]
    assert "bam" not in stored(user.folder)


@pytest.mark.parametrize("order", [("first", "second"), ("second", "first")])
def test_of_two_runs_that_share_a_file_the_last_to_need_it_removes_it(user, order):
    user.write("pipeline.py", PIPELINE)
    drivers = {gate: start_until_gate(user, gate) for gate in ("first", "second")}
    for gate, left in zip(order, [["ordered"], []], strict=True):
        user.write(gate, "")
        user.finish(drivers[gate])
        assert stored(user.folder) == left
    assert user.lines_of("ran") == ["align"]
