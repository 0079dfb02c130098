#!/bin/bash
# This is srun for the jobs of `swath wrap`. It starts one task, in the job's own place.
refuse() { echo "srun: error: $*" >&2; exit 1; }

if [[ ! ${SWATH_WRAPPED-} ]]; then
  while IFS= read -r other; do
    [[ -e ${other%/*}/../jobs || $other -ef $0 ]] || exec "$other" "$@"
  done < <(type -aP srun)
  refuse "swath wrap has an srun only inside a job. Use sbatch --wait."
fi

# Fills in a pattern such as %j_%t.out, and leaves the result in `path`.
fill() {
  local rest=$1 value
  path=
  while [[ $rest =~ ^([^%]*)%([0-9]*)(.)(.*)$ ]]; do
    path+=${BASH_REMATCH[1]} rest=${BASH_REMATCH[4]}
    case ${BASH_REMATCH[3]} in
      j) value=$SLURM_JOB_ID ;;
      A) value=${SLURM_ARRAY_JOB_ID-$SLURM_JOB_ID} ;;
      a) value=${SLURM_ARRAY_TASK_ID-4294967294} ;;
      n | s | t) value=0 ;;
      J) path+=$SLURM_JOB_ID.0; continue ;;
      N) path+=$SLURMD_NODENAME; continue ;;
      u) path+=$(id -un); continue ;;
      x) path+=$SLURM_JOB_NAME; continue ;;
      %) path+=%; continue ;;
      *) path+=%${BASH_REMATCH[2]}${BASH_REMATCH[3]}; continue ;;
    esac
    printf -v value "%0${BASH_REMATCH[2]}d" "$value"
    path+=$value
  done
  path+=$rest
}

tasks=${SLURM_NTASKS-1} output= error= input= mode=truncate
while [[ ${1-} == -* ]]; do
  word=$1 && shift
  case $word in
    --) break ;;
    # These change nothing for a task that has its job to itself.
    -u | --unbuffered | -K* | --kill-on-bad-exit* | -Q | --quiet | -v | --verbose) continue ;;
    --exact | --exclusive | --overlap | --whole | -s | --oversubscribe) continue ;;
    --*=*) flag=${word%%=*} value=${word#*=} ;;
    --* | -?) flag=$word value=${1-} && shift ;;
    *) flag=${word:0:2} value=${word:2} ;;
  esac
  case $flag in
    -n | --ntasks | --ntasks-per-node) tasks=$value ;;
    -N | --nodes) [[ $value == 1 || $value == 1-* ]] || tasks=$value ;;
    -o | --output) output=$value ;;
    -e | --error) error=$value ;;
    -i | --input) input=$value ;;
    --open-mode) mode=$value ;;
    -D | --chdir) cd -- "$value" || exit 1 ;;
    --export) [[ $value == ALL ]] || refuse "swath wrap cannot honour --export=$value." ;;
    -c | --cpus-per-task) export SLURM_CPUS_PER_TASK=$value ;;
    -J | --job-name | --cpu-bind | --cpu_bind | --mem | --mem-per-cpu | --mpi | -W | --wait) ;;
    -G | --gpus | --gpus-per-task | --gres | -m | --distribution | --hint) ;;
    *) refuse "swath wrap cannot honour $flag." ;;
  esac
done
(($#)) || refuse "No command given to execute."
[[ $tasks == 1 ]] || refuse "swath wrap starts one task, and not $tasks. Give --ntasks=1."

export SLURM_NTASKS=1 SLURM_NPROCS=1 SLURM_STEP_ID=0 SLURM_STEPID=0 SLURM_STEP_NUM_TASKS=1 \
  SLURM_STEP_NUM_NODES=1 SLURM_STEP_NODELIST=$SLURMD_NODENAME SLURM_TASK_PID=$$
[[ ! $input ]] || { fill "$input" && exec < "$path"; } || exit 1
for stream in 1 2; do
  ((stream == 1)) && pattern=$output || pattern=${error:-$output}
  [[ $pattern ]] || continue
  fill "$pattern"
  # The job may have that very file open.
  [[ $mode == a* || $path -ef /dev/fd/$stream ]] || : > "$path"
  if ((stream == 1)); then exec >> "$path"; else exec 2>> "$path"; fi || exit 1
done
exec -- "$@"
