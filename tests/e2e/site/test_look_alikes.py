"""The same lines go to real Slurm and to the look-alikes of `swath wrap`, which answer alike."""

import re

LINES = r"""
ask() { echo "\$ $*"; "$@" 2>/dev/null | sort; echo "status ${PIPESTATUS[0]}"; }
await() { until eval "$1"; do sleep 0.2; done; }
await_state() { await "sacct -X -n -j $1 -o State | grep -q $2"; }
export SBATCH_PARTITION=main SBATCH_TIMELIMIT=5 SBATCH_ACCOUNT=lab
printf '#!/bin/sh\n#SBATCH -J first --mem=100\nenv | grep -E "^SLURM_(JOB_NAME|MEM|NNODES|CPUS)"
  exit $1' > job.sh
bad=$(sbatch --parsable -o bad.out job.sh 3)
good=$(sbatch -c 2 -J good -o good.out job.sh 0 | cut -d' ' -f4)
slow=$(sbatch --parsable -J slow --mem 2G -t 1:00:00 --comment hi --wrap 'sleep 600')
array=$(sbatch --parsable -J array -a 1-3,7 -d afterany:$slow --mem-per-cpu 50 --wrap true)
echo "$bad $good $slow $array"
await_state $bad FAILED; await_state $good COMPLETED; await_state $slow RUNNING
await_state $array PENDING; await "squeue -j $array -o %r | grep -q Dependency"
await "squeue -t all -j $bad,$good -o %t | xargs | grep -qv CG"
all=$bad,$good,$slow,$array
sort bad.out good.out
ask squeue --noheader -o '%i %t' -t all -j $all
ask squeue -u $(id -un) -p main -o '%i|%.9P|%.3j|%8u|%T|%D|%C|%m|%l|%r|%R|%k|%K'
ask squeue -h -r -t PD -o 'job %F_%K'
ask squeue -n slow -O name:.8,state,statecompact:3
ask squeue -j $bad
ask squeue -j $array
ask squeue -j 999999999
ask squeue -j x
ask squeue -t bad
ask squeue --nope
ask sacct -j $all
ask sacct -b -j $bad
ask sacct -o JobID,State,NodeList --parsable2 -j $good -j $array
ask sacct -X -n -p -j $all --format jobid,jobname,state,exitcode,timelimit,reqmem,alloccpus
ask sacct -X -j $bad -o jobid%20,state%-12,exitcode
ask sacct -X -P --noheader --format=JobIdRaw,State --starttime now-1days --name good -j $all
ask sacct -o nope
ask scancel
ask scancel x
ask scancel 999999999
ask scancel $good
ask scancel ${array}_2
ask squeue -h -j $array -o %i
ask scancel -n array
ask scancel $slow
await_state $slow CANCELLED; await '[ -z "$(squeue -h --me)" ]'
ask sacct -X -n -P -j $slow -o jobid,state,exitcode
printf 'true' > bare; printf '#!/bin/sh\r\n' > dos; : > empty
for words in --nope '-t x' '--mem x' '-c 0' '-a 3-1' '-d bad:1' '-p nope' '-C nope' \
  '--mem 1 --mem-per-cpu 1' '--wrap true'; do ask sbatch $words job.sh; done
for file in absent bare dos empty; do ask sbatch $file; done
ask sbatch -Q -W job.sh 7
ask sbatch -Q -W --wrap 'kill -9 $$'
ask sbatch -Q -W -o no/such/folder --wrap true
"""


def answers(done):
    """Return the lines with a letter for each id, and with the room that an id took left out."""
    ids, *lines = done.lines
    text = "\n".join(lines)
    for number, letter in zip(ids.split(), "ABCD", strict=True):
        text = re.sub(rf" *(?<![\w:-]){number}(?![\d:M-])", letter, text)
    # sacct cuts a name to twelve characters, and swath's ids are longer than a new cluster's.
    text = re.sub(r"(?m)^([A-D])(\.b\S+|_\[\S+)?( +)", lambda m: f"{m[1]}{(m[2] or '')[:2]} ", text)
    blocks = re.split(r"(?m)^\$ ", text)
    return [sorted(block.splitlines()) for block in blocks]


def test_both_give_the_same_answers(user):
    real = answers(user.run("bash", "-c", LINES))
    ours = answers(user.swath("wrap", "--on", "slurm", "--", "bash", "-c", LINES))
    assert len(real) > 40
    assert [(a, b) for a, b in zip(ours, real, strict=True) if a != b] == []
