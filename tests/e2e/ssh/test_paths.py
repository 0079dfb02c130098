import pytest


@pytest.mark.on("slurm")
def test_variables_in_paths_and_in_env_are_the_login_nodes(server, laptop):
    server.run("mkdir", "cluster")
    server.run("ln", "-s", "/usr/bin/python3", "own-python")
    laptop.environment |= {"PLACE": "laptop", "ONLY_HERE": "laptop"}
    laptop.write(
        "swath.toml",
        'host = "cluster:$PLACE"\non = "slurm"\nstore = "~/$PLACE-store"\n'
        'env = { DATA = "$PLACE/data" }\nbackend.slurm.python = "~/own-python"\n',
    )
    done = laptop.swath("map", "echo $PWD $DATA", ":::", "a")
    assert done.lines == [f"{server.home}/cluster cluster/data a"]
    assert (server.home / "cluster-store/runs").is_dir()
    said = laptop.swath("status", "--store", "$ONLY_HERE", code=2).stderr
    assert "on cluster: store: '$ONLY_HERE' has the variable ONLY_HERE, which is not set" in said
