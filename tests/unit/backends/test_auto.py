"""`on = "auto"`, among commands that only say what kind they are."""

import shlex

import pytest

from swath.backends.registry import connect, survey
from swath.model.errors import SwathError
from tests.support.canned import Canned, refusal

PBS_SITE = {
    "-B*": "Server: head\n    default_queue = work",
    "-Q*": "Queue: work\n    enabled = True",
}
SLURM = {"sbatch": {"*": "slurm 22.05.8"}, "scontrol": {"*": "MaxArraySize = 1001"}}
QCONF = {"qconf": {"-sconf": "max_aj_tasks 75000", "-sq*": "qname all.q"}}
SGE = {**QCONF, "qstat": {"-xml*": "<job_info></job_info>"}}
PBS = {"qstat": {"--version": "pbs_version = 23.06.06", **PBS_SITE}}
TORQUE = {"qstat": {"--version": "Version: 6.1.3", **PBS_SITE}}


@pytest.fixture
def find(tmp_path, monkeypatch):
    """Takes programs, each with its answers by a pattern of arguments. It refuses all others."""

    def find(programs):
        for program, answers in programs.items():
            cases = "".join(f"{how}) echo {shlex.quote(text)} ;; " for how, text in answers.items())
            path = tmp_path / program
            path.write_text(f'#!/bin/sh\ncase "$*" in {cases}*) echo no way >&2; exit 1 ;; esac\n')
            path.chmod(0o755)
        monkeypatch.setenv("PATH", str(tmp_path))
        return connect("auto", {}).name

    return find


def test_the_first_question_to_each_scheduler_may_be_asked_again():
    transport = Canned({"": refusal("no")})
    answers = survey({}, lambda _: transport)
    assert len(transport.commands) >= len(answers)
    assert all(command.repeatable for command in transport.commands)


@pytest.mark.parametrize(
    ("programs", "name"),
    [
        (SLURM, "slurm"),
        (SGE, "sge"),
        (PBS, "pbs"),
        (TORQUE, "torque"),
        (QCONF | PBS, "pbs"),  # Grid Engine answers, but its qstat and qsub are hidden
        (SLURM | {"scontrol": {}} | SGE, "sge"),  # Slurm is only installed
        (SLURM | {"qstat": {}, "qsub": {}}, "slurm"),  # with its imitations of Torque's commands
    ],
)
def test_the_one_that_answers_is_chosen(find, programs, name):
    assert find(programs) == name


def test_several_are_named(find):
    with pytest.raises(SwathError, match=r"slurm and sge answer here.* --on"):
        find(SLURM | SGE)


def test_with_none_it_says_why_not_for_each(find):
    with pytest.raises(SwathError, match="use --on local") as raised:
        find(SLURM | {"scontrol": {}})
    assert "slurm: scontrol: no way" in str(raised.value)
    assert "sge: there is no qconf" in str(raised.value)
