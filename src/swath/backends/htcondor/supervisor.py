"""A supervisor gives HTCondor dependencies, which only DAGMan has, and not between procs.

A follower is submitted on hold. A small script, which the schedd runs itself and so takes no slot,
releases its procs as those that they wait for leave the queue, and then ends.
"""

import posixpath
from shlex import quote

from swath.backends.htcondor.ads import Hold, Status
from swath.formats.receipts import SUFFIX
from swath.model.jobs import ArrayJob, Until

SUPERVISES = "SwathSupervises"
STUCK = (  # held, and not by a person or for a supervisor
    f"JobStatus == {Status.HELD} && "
    f"HoldReasonCode =!= {Hold.BY_USER} && HoldReasonCode =!= {Hold.ON_SUBMIT}"
)

# Any command that fails ends a round, so that no answer never passes for an empty queue.
_SCRIPT = """\
#!/bin/bash
set -o pipefail
{variables}
follower={follower}
procs() {{ condor_q -constraint "$1" -af ProcId | sort; }}
# The first proc that a factory is yet to make. Ask before `procs`, so that none is made unseen.
to_come() {{
  local next='(JobMaterializeNextProcId ?: 0)'
  condor_q -factory -constraint "$1 && $next < TotalSubmitProcs" -af "$next"
}}
is_over() {{
  local next left
  next=$(to_come "$1") && left=$(procs "$1 && $2") && [ -z "$next$left" ]
}}
has_succeeded() {{
  local ends
  is_over "$1" true || return
  ends=$(condor_history -constraint "$1" -af JobStatus ExitCode | sort -u) || return
  [ "$ends" = "{completed} 0" ] || {{ condor_rm $follower; return 1; }}
}}
keep_if_partner_is_over() {{
  local next left
  next=$(to_come "$1") && left=$(procs "$1 && $2") || return
  ready=$(comm -23 <(echo "$ready") <(echo "$left") | awk -v n="$next" 'n == "" || $1 < n + 0')
}}
gather() {{
  find "$1" -name '*{suffix}' -exec cat {{}} + > "$2.new" && mv "$2.new" "$2/all{suffix}"
}}
round() {{
  local next
  next=$(to_come "ClusterId == $follower") || return
  ready=$(procs "ClusterId == $follower && {waits}") || return
  [ -n "$ready$next" ] || exit 0
  if [ -z "$free" ]; then
    {whole} || return
    free=yes
  fi
  {partner} && [ -n "$ready" ] || return
  {gathering} || return
  condor_release $(printf "$follower.%s " $ready)
}}
while true; do
  if round; then SECONDS=0; else sleep $((SECONDS > 290 ? 30 : 1 + SECONDS / 10)); fi
done
"""


def is_needed(job: ArrayJob) -> bool:
    return bool(job.after or (job.transfer and job.transfer.receipts))


def script(job: ArrayJob, cluster: str) -> str:
    whole, partner, gathering = [], [], []
    for each in job.after:
        which, alive = quote(constraint(each.job)), quote(f"!({STUCK})")
        match each.until:
            case Until.PARTNER:
                partner.append(f"keep_if_partner_is_over {which} {alive}")
            case Until.OTHERS_SUCCESS:
                whole.append(f"has_succeeded {which}")
            case _:
                whole.append(f"is_over {which} {alive}")
    if job.transfer:
        for name, source in job.transfer.receipts.items():
            target = posixpath.join(job.transfer.folder, name)
            gathering.append(f"gather {quote(source)} {quote(target)}")
    names = (name for name in ("PATH", "CONDOR_CONFIG") if name in job.environment)
    return _SCRIPT.format(
        variables="\n".join(f"export {name}={quote(job.environment[name])}" for name in names),
        follower=cluster,
        whole=" && ".join(whole) or "true",
        partner=" && ".join(partner) or "true",
        gathering=" && ".join(gathering) or "true",
        suffix=SUFFIX,
        completed=Status.COMPLETED.value,
        waits=f"JobStatus == {Status.HELD} && HoldReasonCode == {Hold.ON_SUBMIT}",
    )


def script_path(job: ArrayJob) -> str:
    return f"{job.script_path}-supervisor"


def constraint(job: str) -> str:
    cluster, _, proc = job.partition(".")
    return f"ClusterId == {cluster}" + (f" && ProcId == {proc}" if proc else "")
