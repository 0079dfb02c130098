"""An ordinary user on a Slurm that keeps accounts."""


def test_jobs_run_under_the_account_and_the_qos_that_the_user_chose(cluster):
    cluster.account("physics")
    cluster.qos("daytime", MaxWall=30)
    options = ("--account", "physics", "--cluster-options=--qos=daytime")
    done = cluster.map(*options, "echo {} $USER $SLURM_JOB_ACCOUNT $SLURM_JOB_QOS", ":::", "a")
    assert done.lines == ["a tester physics daytime"]
