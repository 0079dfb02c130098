"""Real submitit, joblib, scikit-learn and Dask."""

import json

import pytest

SUBMITIT = """
import json, os, time, submitit

def nap(mark):
    open(mark, "w").close()
    time.sleep(600)

def outcome(job):
    try:
        return job.result()
    except Exception as error:
        return type(error).__name__

executor = submitit.AutoExecutor("logs")
executor.update_parameters(timeout_min=5, mem_gb=0.3)
squares = executor.map_array(lambda n: n * n, range(8))
failing = executor.submit(int, "x")
late, unwanted = executor.submit(nap, "a"), executor.submit(nap, "b")
while not os.path.exists("b"):
    time.sleep(0.1)
unwanted.cancel()
outcomes = list(map(outcome, [*squares, failing, late]))
while os.popen("squeue -h").read():
    time.sleep(0.1)
print(json.dumps([executor.cluster, outcomes, unwanted.get_info()["State"].split()[0]]))
"""
JOBLIB = """
import os, sys, joblib, swath
from sklearn.datasets import load_iris
from sklearn.model_selection import GridSearchCV
from sklearn.tree import DecisionTreeClassifier

def search():
    found = GridSearchCV(DecisionTreeClassifier(random_state=0), {"max_depth": [1, 2, 3]}, cv=3)
    return list(found.fit(*load_iris(return_X_y=True)).cv_results_["mean_test_score"])

swath.register_joblib()
with joblib.parallel_config(backend="swath", on=sys.argv[1], group=9):
    scores = search()
print(scores == search())
"""
JOBLIB_FAILING = """
import time, joblib, swath

def work(n):
    return time.sleep(600) if n else 1 / n

swath.register_joblib()
with joblib.parallel_config(backend="swath", max_running=3, group=1):
    try:
        joblib.Parallel()(map(joblib.delayed(work), range(3)))
    except ZeroDivisionError:
        print(joblib.Parallel(n_jobs=2)(map(joblib.delayed(abs), range(-9, 0))))
"""
DASK = """
import os, time, dask, swath

@dask.delayed
def meet(n):
    open(f"here/{n}", "w").close()
    while len(os.listdir("here")) < 6:
        time.sleep(0.05)
    return n

os.mkdir("here")
with swath.Executor(max_running=6, group=1) as pool:
    print(sum(dask.compute(*map(meet, range(6)), scheduler=pool)))
"""


@pytest.mark.on("slurm", "sge")
def test_submitit_gets_results_a_failure_a_time_out_and_a_cancel(site, user):
    user.write("sweep.py", SUBMITIT)
    done = user.swath("wrap", "--on", site.on, "--max-time", "24s", "--", user.python, "sweep.py")
    outcomes = [n * n for n in range(8)] + ["FailedJobError", "FailedJobError"]
    assert json.loads(done.stdout) == ["slurm", outcomes, "CANCELLED"]
    assert "timed-out" in "".join(path.read_text() for path in user.folder.glob("logs/*.err"))
    assert not site.queued()


@pytest.mark.on("slurm")
def test_scikit_learn_searches_through_joblib(site, user):
    user.write("search.py", JOBLIB)
    assert user.run(user.python, "search.py", site.on).lines == ["True"]
    status = user.status()
    assert (status["backend"], status["tasks"]["done"], len(status["jobs"])) == ("slurm", 9, 1)


def test_an_exception_reaches_joblib_and_ends_the_other_calls(user):
    user.write("failing.py", JOBLIB_FAILING)
    assert user.run(user.python, "failing.py").lines == [str(list(range(9, 0, -1)))]


def test_dask_has_more_calls_out_than_the_driver_has_cores(user):
    user.write("graph.py", DASK)
    assert user.run(user.python, "graph.py").lines == ["15"]
