"""Real Snakemake, with swath's plugin."""

import signal

import pytest
from snakemake.common.tests import TestWorkflowsLocalStorageBase as PluginTests

from snakemake_executor_plugin_swath import ExecutorSettings
from tests.support.waiting import until

EVERYTHING = """
rule all:
    input: "total.txt", "grouped/2", "shadowed", "second_try", "it's $odd"

checkpoint split:
    output: directory("parts")
    shell: "mkdir parts; for n in 1 2 3; do echo $n > parts/$n; done"

rule square:
    input: "parts/{n}"
    output: temp("squares/{n}")
    benchmark: "times/{n}.tsv"
    run: open(output[0], "w").write(str(int(open(input[0]).read()) ** 2))

def squares(wildcards):
    folder = checkpoints.split.get().output[0]
    return expand("squares/{n}", n=glob_wildcards(folder + "/{n,[0-9]}").n)

rule total:
    input: squares
    output: "total.txt"
    script: "total.py"

rule one:
    output: pipe("grouped/1")
    shell: "echo piped > {output}"

rule two:
    input: "grouped/1"
    output: "grouped/2"
    shell: "cat {input} > {output}"

rule shadowed:
    output: "shadowed"
    shadow: "minimal"
    shell: "touch litter; echo {resources.tmpdir} > {output}"

rule second_try:
    output: "second_try"
    retries: 1
    resources: mem_mb=lambda wildcards, attempt: 300 * attempt
    shell: "[ $SWATH_MEMORY_MB = 600 ]; echo {resources.mem_mb} > {output}"

rule odd:
    output: "{name,it.*}"
    shell: "touch {output:q}"
"""
TOTAL = """
total = sum(int(open(path).read()) for path in snakemake.input)
print(total, file=open(snakemake.output[0], "w"), flush=True)
"""
TROUBLED = """
rule all:
    input: expand("out/{n}", n=range(4)), "late", "refused"

rule work:
    output: "out/{n}"
    shell: "[ {wildcards.n} != 2 ] || {{ echo the tool complains >&2; exit 1; }}; touch {output}"

rule late:
    output: "late"
    shell: "sleep 600"

rule refused:
    output: "refused"
    resources: slurm_partition="nowhere"
    shell: "touch {output}"
"""
REQUEST = """
rule show:
    output: "job"
    threads: 2
    resources: mem_mb=700, runtime="2m", slurm_extra="'--nice=4'"
    shell: "scontrol -o show job $SLURM_JOB_ID > {output}; echo {threads} $FROM >> {output}"
"""


def words(user, *flags):
    return user.python, "-m", "snakemake", "--executor", "swath", "-j", "unlimited", *flags


@pytest.fixture
def user(user, home):
    user.environment["XDG_CACHE_HOME"] = str(home / "cache")
    return user


@pytest.mark.usefixtures("here")
class TestWhatEveryPluginMustPass(PluginTests):
    __test__ = True

    def get_executor(self):
        return "swath"

    def get_executor_settings(self):
        return ExecutorSettings()


def test_what_only_snakemake_itself_can_run(user):
    user.write("Snakefile", EVERYTHING)
    user.write("total.py", TOTAL)
    user.run(*words(user))
    found = [user.lines_of(name) for name in ("total.txt", "grouped/2", "second_try")]
    assert found == [["14"], ["piped"], ["600"]]
    assert user.lines_of("shadowed") == [user.environment["TMPDIR"]]
    assert len(user.lines_of("times/1.tsv")) == 2
    assert not any((user.folder / name).exists() for name in ("litter", "squares/1"))
    assert user.status()["processes"]["square"]["done"] == 3
    assert "Nothing to be done" in user.run(*words(user)).stderr


def test_a_rule_gets_its_conda_environment(user, home):
    user.write("Snakefile", 'rule a:\n output: "out"\n conda: "env"\n shell: "tool > {output}"')
    user.write("env/conda-meta/history", "")
    user.write("env/bin/tool", "#!/bin/sh\necho inside").chmod(0o755)
    # It stands in for conda, whose activation script is all that a job needs.
    user.write(home / "bin/activate", 'PATH="$(realpath "$1")/bin:$PATH"')
    user.write(home / "bin/conda", CONDA % home).chmod(0o755)
    user.environment["PATH"] = f"{home}/bin:{user.environment['PATH']}"
    user.run(*words(user, "--sdm", "conda"))
    assert user.lines_of("out") == ["inside"]


CONDA = """#!/bin/sh
case $1 in
  --version) echo conda 25.1.0;;
  info) echo '{"conda_prefix": "%s", "platform": "linux-64", "conda_version": "25.1.0"}';;
  config) echo '{"get": {"channel_priority": "strict"}}';;
esac
"""


@pytest.mark.on("slurm")
def test_a_failure_a_time_out_and_a_refusal_are_each_one_jobs(site, user):
    user.write("Snakefile", TROUBLED)
    user.write("swath.toml", "[process.work]\ngroup = 4\n[process.late]\ntime = '3s'")
    said = user.run(*words(user, "--swath-on", site.on, "--keep-going"), code=1).stderr
    assert sorted(path.name for path in user.folder.glob("out/*")) == ["0", "1", "3"]
    assert "| the tool complains" in said and "swath logs snakemake-" in said
    assert "The job ran out of time" in said
    assert "swath cannot submit it: Slurm has no queue 'nowhere'" in said
    assert len(user.status()["jobs"]) == 2 and not site.queued()


@pytest.mark.on("slurm")
def test_a_profile_for_the_slurm_plugin_carries_over(site, user):
    user.write("Snakefile", REQUEST)
    user.write("profile/config.yaml", "default-resources:\n  slurm_partition: short")
    user.write("swath.toml", "[profile.big]\non = 'slurm'\nenv = {FROM = 'toml'}")
    user.run(*words(user, "--profile", "profile", "--swath-profile", "big"))
    job, own = user.lines_of("job")
    wanted = "Partition=short TimeLimit=00:02:00 NumCPUs=2 MinMemoryNode=700M Nice=4"
    assert set(wanted.split()) <= set(job.split())
    assert own == "2 toml"


@pytest.mark.on("slurm")
def test_ctrl_c_leaves_nothing_queued(site, user):
    rules = 'rule all:\n input: expand("{n}.out", n=range(12))\n'
    user.write("Snakefile", rules + 'rule a:\n output: "{n}.out"\n shell: "touch on; sleep 600"')
    process = user.start(*words(user, "--swath-on", site.on))
    until((user.folder / "on").exists)
    process.send_signal(signal.SIGINT)
    user.finish(process, code=1)
    assert not site.queued()
    assert user.status()["state"] == "interrupted"


def test_a_wrong_setting_is_named_before_any_job(user):
    user.write("Snakefile", REQUEST)
    said = user.run(*words(user, "--swath-on", "slrum"), code=1).stderr
    assert "slrum" in said and "Traceback" not in said
