"""`swath doctor`."""

import json
import os
import re

import pytest

from tests.support import sites


def findings(user, *flags, code=0):
    return json.loads(user.swath("doctor", "--json", *flags, code=code).stdout)


def test_it_says_where_each_setting_came_from_and_changes_nothing(user):
    (user.config / "swath").mkdir()
    (user.config / "swath" / "swath.toml").write_text('setup = "module load a"\ncpus = 8\n')
    user.write(
        "swath.toml",
        'setup = "module load b"\nenv.TOKEN = "open-sesame"\n[profile.big]\nmemory = ["2G", "8G"]\n'
        '[backend.local]\npython = "/opt/python"\n',
    )
    text = user.swath("doctor", "--profile", "big", "--cpus", "1").stdout.decode()
    rows = re.sub(" +", " ", text).splitlines()
    own = user.config / "swath" / "swath.toml"
    assert " cpus 1 (a flag)" in rows
    assert " memory 2 GB, 8 GB (swath.toml, [profile.big])" in rows
    assert f" setup module load a, module load b ({own}, then swath.toml)" in rows
    assert " python /opt/python ([backend.local])" in rows
    assert " on local (default)" in rows
    assert "TOKEN" in text
    assert "open-sesame" not in text
    assert [path.name for path in user.folder.iterdir()] == ["swath.toml"]


def test_a_scheduler_that_does_not_answer_is_a_problem(user):
    found = findings(user, "--on", "sge", code=2)
    assert not found["schedulers"]["sge"]["answers"]
    assert "qconf" in found["problem"]
    assert found["job"] is None


@pytest.mark.on(*(name for name in sites.NAMES if name not in ("local", *sites.CLOUDS)))
def test_one_job_reports_on_a_node(site, user):
    found = findings(user, "--on", "auto")
    assert [name for name, each in found["schedulers"].items() if each["answers"]] == [site.on]
    assert found["site"]["backend"] == site.on
    job = found["job"]
    assert (job["ok"], job["python_tasks"]) == (True, True)
    assert job["host"] == os.uname().nodename
    assert user.run(job["python"], "-V").lines == [f"Python {job['python_version']}"]
    assert job["scratch_free_bytes"] > 0
    assert len(user.status()["jobs"]) == 1


def test_the_job_uses_the_chosen_scratch(user, home):
    text = user.swath("doctor", "--on", "local", "--scratch", home / "fast").stdout.decode()
    assert re.search(rf"scratch +{home}/fast, .* free", text)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ('[backend.local]\npython = "/no/python"', "there is no /no/python here"),
        ('scratch = "/dev/null/x"', "cannot make a scratch folder"),
    ],
)
def test_what_a_node_lacks_is_named_after_one_job(user, settings, words):
    user.write("swath.toml", settings)
    assert words in user.swath("doctor", "--on", "local", code=1).stdout.decode()
    assert len(user.status()["jobs"]) == 1


@pytest.mark.on("slurm")
def test_it_shows_who_sets_the_limits_of_the_chosen_queue_and_what_they_refuse(site, user):
    user.write("swath.toml", 'on = "slurm"\ncluster_options = "-p short"\ntime = "1h"')
    rows = re.sub(" +", " ", user.swath("doctor").stdout.decode()).splitlines()
    assert " most time 2m (the queue 'short')" in rows
    assert rows[-2] == "This would be refused"
    assert "time = 1h is over the 2m" in rows[-1]
