"""The manual's examples, as a script that a reader would have typed."""

import re
import shlex
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]

# Every line of an `sh` block is run, but for these.
NOT_RUN = {
    r"^pip install ": "it installs a package; .ci/check-package does that",
    r"^make |\.venv/bin/": "it works on a checkout, and runs tests or benchmarks",
    r"^gcloud |--on (aws|google) ": "it needs an account with a cloud",
    r"--container ": "it needs an image from a registry",
    r" nextflow ": "Nextflow cannot be installed from a registry; see tests/e2e/bridges",
    r"--conda ": "it needs packages from a channel; tests/e2e/run/test_conda.py has its own",
}

_PROGRAMS = {
    "align": 'cat "$1"',
    "aligner": 'cat "$1" && seq 1000',
    "bwa": 'shift && cat "$@"',
    "srun": 'exec "$@"',
    "simulate": 'echo simulated > "simulation-$1"',
    "score": 'cat "simulation-$1"',
}
_FILES = {
    "a.fastq": "@a\nACGT\n+\nIIII\n",
    "ref.fa": ">chr1\nACGT\n",
    "samples.csv": "sample,r1,r2,reads\na,a.fastq,a.fastq,a.fastq\n",
    "commands.txt": "echo one\necho two\n",
}


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def lines_of(block):
    return block.replace("\\\n", "").splitlines()


def is_run(line):
    return not any(re.search(pattern, line) for pattern in NOT_RUN)


def saved_files(page):
    """The blocks that follow the words "as `NAME.py`:"."""
    return dict(re.findall(r"as `(\w+\.py)`:\s+```python\n(.*?)```", page.read_text(), re.DOTALL))


def script_of(page):
    """Its `sh` and `python` blocks in order. A block with a `main` is a workflow."""
    lines = []
    found = re.findall(r"^```(sh|python)\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)
    for language, block in found:
        if language == "sh":
            lines += filter(is_run, lines_of(block))
        elif block not in saved_files(page).values():
            program = "swath run --on slurm" if "\ndef main(" in block else "python"
            lines += [f"cat > example.py <<'END'\n{block}END", f"{program} example.py"]
    return _with_few_tasks("\n".join(lines))


def _with_few_tasks(text):
    return re.sub(r"(count[ =]|seq |range\(|n_tasks(=|: int = ))\d{2,}", r"\g<1>3", text)


def needs_a_host(page):
    return "--host " in script_of(page)


def furnish(user, page):
    """Give the user the files and programs that examples take for granted."""
    python = shlex.quote(user.python)
    user.write("Snakefile", 'rule a:\n output: "a"\n shell: "touch a"')
    user.write("bin/snakemake", f'#!/bin/sh\nexec {python} -m snakemake "$@"\n').chmod(0o755)
    own = {"python": f'exec {python} "$@"', "swath": f'exec {python} -m swath "$@"'}
    for name, script in (_PROGRAMS | own).items():
        user.write(f"bin/{name}", f"#!/bin/sh\n{script}\n").chmod(0o755)
    user.environment["PATH"] = f"{user.folder}/bin:{user.environment['PATH']}"
    pipeline = saved_files(ROOT / "docs/workflows.md")
    for name, content in (_FILES | pipeline | saved_files(page)).items():
        user.write(name, _with_few_tasks(content))
    (user.folder / "examples").symlink_to(ROOT / "examples")
    user.run("tar", "cf", "grid.tar", "ref.fa")


def run(user, script):
    return user.run("bash", "-euxo", "pipefail", "-c", script)
