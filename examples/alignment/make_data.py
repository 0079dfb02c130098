"""Makes a small random genome, paired reads of some samples, and their sample sheet.

    python examples/alignment/make_data.py data [SAMPLES [PAIRS]]

Each sample differs from the genome in some bases, which `truth.tsv` lists.
"""

import random
import sys
from pathlib import Path

CHROMOSOMES = ("chr1", "chr2")
CHROMOSOME_BASES = 5_000
FRAGMENT_BASES = 300
READ_BASES = 100
SITES = range(500, CHROMOSOME_BASES - 500, 400)  # where samples may differ, from 0
COMPLEMENT = str.maketrans("ACGT", "TGCA")
QUALITIES = bytes(b"9?DI"[byte % 4] for byte in range(256))


def write_reads(paths: list[Path], genome: list[str], pairs: int, rng: random.Random) -> None:
    with open(paths[0], "w") as first, open(paths[1], "w") as second:
        for n in range(pairs):
            start = rng.randrange(CHROMOSOME_BASES - FRAGMENT_BASES)
            fragment = rng.choice(genome)[start : start + FRAGMENT_BASES]
            for file, strand in ((first, fragment), (second, fragment[::-1].translate(COMPLEMENT))):
                qualities = rng.randbytes(READ_BASES).translate(QUALITIES).decode()
                file.write(f"@read{n}\n{strand[:READ_BASES]}\n+\n{qualities}\n")


def make_data(folder: Path, samples: int = 4, pairs: int = 1500) -> None:
    rng = random.Random(1)
    folder.mkdir(parents=True, exist_ok=True)
    genome = {name: rng.choices("ACGT", k=CHROMOSOME_BASES) for name in CHROMOSOMES}
    records = (f">{name}\n{''.join(bases)}\n" for name, bases in genome.items())
    (folder / "genome.fa").write_text("".join(records))
    sheet, truth = ["sample,r1,r2\n"], []
    for sample in (f"s{n + 1:02}" for n in range(samples)):
        own = {name: list(bases) for name, bases in genome.items()}
        for name, bases in own.items():
            for site in sorted(rng.sample(SITES, 3)):
                bases[site] = bases[site].translate(COMPLEMENT)
                truth.append(f"{sample}\t{name}\t{site + 1}\t{bases[site]}\n")
        names = [f"{sample}_{mate}.fq" for mate in (1, 2)]
        write_reads([folder / name for name in names], [*map("".join, own.values())], pairs, rng)
        sheet.append(",".join([sample, *names]) + "\n")
    (folder / "samples.csv").write_text("".join(sheet))
    (folder / "truth.tsv").write_text("".join(truth))


if __name__ == "__main__":
    make_data(Path(sys.argv[1]), *map(int, sys.argv[2:]))
