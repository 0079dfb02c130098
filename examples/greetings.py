"""Two steps: each greeting is written to a file, and then printed from it.

swath run examples/greetings.py n_tasks=50 --on slurm
"""

import swath


@swath.shell(output="output.txt", array=10, group=1)
def foo(index: int):
    return 'echo "Hello from task $index!" > output.txt'


@swath.shell(array=10, group=1, echo=True)
def bar(file: swath.File):
    return 'cat "$file"'


def main(n_tasks: int = 50):
    return swath.Channel(range(1, n_tasks + 1)) | foo | bar
