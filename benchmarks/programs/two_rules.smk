from pathlib import Path

localrules: all

rule all:
    input: expand("second/{n}", n=range(config["jobs"] // 2))
    run: print(sum(int(Path(path).read_text()) for path in input))

rule first:
    output: "first/{n}"
    shell: "echo {wildcards.n} > {output}"

rule second:
    input: "first/{n}"
    output: "second/{n}"
    shell: "cat {input} > {output}"
