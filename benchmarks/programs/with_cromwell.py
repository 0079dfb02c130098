"""This adds up the numbers that a scatter of Cromwell's gives, with one Slurm job for each."""

import json
import subprocess
import sys
from pathlib import Path

SETTINGS = r'''
include required(classpath("application"))
backend.default = slurm
backend.providers.slurm {
  actor-factory = "cromwell.backend.impl.sfs.config.ConfigBackendLifecycleActorFactory"
  config {
    submit = """
      sbatch -J ${job_name} -D ${cwd} -o ${out} -e ${err} -t 10 -n 1 --mem-per-cpu=100 \
        --wrap "/bin/bash ${script}"
    """
    kill = "scancel ${job_id}"
    check-alive = "squeue -j ${job_id}"
    job-id-regex = "Submitted batch job (\\d+).*"
    script-epilogue = ""
  }
}
'''

jar, jobs = sys.argv[1:]
Path("cromwell.conf").write_text(SETTINGS)
Path("inputs.json").write_text(json.dumps({"numbers.jobs": int(jobs)}))
java, workflow = Path(jar).parents[2] / "bin/java", Path(__file__).with_name("scatter.wdl")
run = ["run", workflow, "-i", "inputs.json", "-m", "result.json"]
with open("cromwell.log", "w") as log:
    command = [java, "-Dconfig.file=cromwell.conf", "-jar", jar, *run]
    subprocess.run(command, stdout=log, check=True)
print(sum(json.loads(Path("result.json").read_text())["outputs"]["numbers.said"]))
