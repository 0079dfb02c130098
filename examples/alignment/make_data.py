"""Makes a small random genome, paired reads from it, and their sample sheet.

python examples/alignment/make_data.py data
"""

import csv
import random
import sys
from pathlib import Path

CHROMOSOME_BASES = 20_000
FRAGMENT_BASES = 300
READ_BASES = 100
PAIRS = 1000
SAMPLES = {"p1-blood": "p1", "p2-blood": "p2", "p1-tumour": "p1", "p2-tumour": "p2"}
COMPLEMENT = str.maketrans("ACGT", "TGCA")


def write_reads(paths: list[Path], sample: str, genome: list[str], rng: random.Random) -> None:
    with open(paths[0], "w") as first, open(paths[1], "w") as second:
        for n in range(PAIRS):
            start = rng.randrange(CHROMOSOME_BASES - FRAGMENT_BASES)
            fragment = rng.choice(genome)[start : start + FRAGMENT_BASES]
            for file, strand in ((first, fragment), (second, fragment[::-1].translate(COMPLEMENT))):
                file.write(f"@{sample}.{n}\n{strand[:READ_BASES]}\n+\n{'I' * READ_BASES}\n")


def make_data(folder: Path) -> None:
    rng = random.Random(1)
    folder.mkdir(parents=True, exist_ok=True)
    genome = ["".join(rng.choices("ACGT", k=CHROMOSOME_BASES)) for _ in range(2)]
    records = (f">chr{n}\n{bases}\n" for n, bases in enumerate(genome, 1))
    (folder / "genome.fa").write_text("".join(records))
    with open(folder / "samples.csv", "w", newline="") as sheet:
        table = csv.writer(sheet)
        table.writerow(["sample", "patient", "r1", "r2"])
        for sample, patient in SAMPLES.items():
            names = [f"{sample}_{mate}.fq" for mate in (1, 2)]
            write_reads([folder / name for name in names], sample, genome, rng)
            table.writerow([sample, patient, *names])


if __name__ == "__main__":
    make_data(Path(sys.argv[1]))
