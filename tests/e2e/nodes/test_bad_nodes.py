"""One node of three is bad, and Slurm fills it first."""

from tests.support.waiting import until

GOOD = ("node2", "node3")


def give_to_good_nodes(cluster, path, text):
    for node in GOOD:
        cluster.write(node, path, text)


def test_a_node_without_the_shared_folder_is_named_and_avoided(cluster):
    cluster.unmount("node1")
    done = cluster.map("echo {} $HOSTNAME", ":::", "a", "b")
    assert done.lines == ["a node2", "b node2"]
    assert "keeps off node1" in done.stderr


def test_a_setup_that_fails_on_two_nodes_leaves_the_third(cluster):
    cluster.write("node3", "/etc/tool.sh", "export TOOL=ready")
    done = cluster.map("--setup", ". /etc/tool.sh", "echo {} $TOOL", ":::", "a")
    assert done.lines == ["a ready"]
    assert all(f"keeps off {node}" in done.stderr for node in ("node1", "node2"))
    assert "/etc/tool.sh: No such file" in done.stderr


def test_a_setup_that_fails_everywhere_still_ends_the_run(cluster):
    done = cluster.map("--setup", "no-such-module load", "--count", "30", "echo", code=2)
    assert "no-such-module: command not found" in done.stderr
    assert not cluster.queued(states="pending")


def test_a_retry_goes_to_another_node(cluster, user):
    give_to_good_nodes(cluster, "/etc/reference", "ready\n")
    command = "echo $HOSTNAME >>tried-$HOSTNAME; cat /etc/reference; : {}"
    done = cluster.map("--retries", "1", f"set -e; {command}", ":::", "a", "b")
    assert done.lines == ["ready", "ready"]
    assert len(user.lines_of("tried-node1")) == 2


def test_tasks_that_fail_on_one_node_succeed_elsewhere_without_retries(cluster):
    give_to_good_nodes(cluster, "/etc/reference", "")
    all_began = " && ".join(f"[ -e on-{node} ]" for node in GOOD)
    meet = f"touch on-$HOSTNAME; until {all_began}; do sleep 0.2; done"
    command = f"{meet}; cat /etc/reference && echo {{}}"
    done = cluster.map("--group", "5", "--count", "60", command)
    assert done.lines == [str(n) for n in range(60)]
    assert "fail on node1, and not elsewhere" in done.stderr


def test_a_command_that_fails_everywhere_runs_once_and_blames_no_node(cluster, user):
    command = "echo {} >>ran-$SLURM_JOB_ID; false"
    done = cluster.map("--group", "5", "--count", "60", command, code=1)
    ran = [line for path in user.folder.glob("ran-*") for line in user.lines_of(path)]
    assert sorted(map(int, ran)) == list(range(60))
    assert "node" not in done.stderr


def test_the_task_of_a_crashed_node_runs_again_elsewhere(cluster, user):
    command = "touch began; [ $HOSTNAME != node1 ] || sleep 600; echo {} $HOSTNAME"
    driver = cluster.start_map(command, ":::", "a")
    until(lambda: (user.folder / "began").exists() and user.status()["tasks"]["running"])
    cluster.crash("node1", noticed=True)
    assert user.finish(driver).lines == ["a node2"]
