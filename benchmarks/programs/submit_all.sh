#!/bin/bash
# Submits a job for each number, and one after them all that adds them up.
set -eu
all=
for n in $(seq 0 $(($1 - 1))); do
  all+=:$(sbatch --parsable -J "part$n" -o "$n.out" --wrap "echo $n")
done
times > times  # whose second line has the CPU time of those calls
sbatch -Q --wait -d "afterok$all" -o total --wrap "cat *.out | awk '{ n += \$1 } END { print n }'"
cat total
