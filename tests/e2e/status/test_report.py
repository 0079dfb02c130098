import html
import json
import os
import re
import subprocess
import tomllib

import pytest

from swath.formats.causes import Cause
from swath.model.configuration import Configuration
from swath.model.resources import Resources
from swath.report.page.usage import Usage, suggestions
from swath.store.usage import AttemptUsage
from tests.support.needs import program

# The page allows no script, so another one looks at it through a frame.
INSPECTOR = """<pre></pre><iframe width=1100 src="report.html" onload="
const page = this.contentDocument, all = selector => [...page.querySelectorAll(selector)];
document.querySelector('pre').textContent = JSON.stringify({
  headings: all('h2').map(each => each.innerText),
  causes: all('summary').map(each => each.innerText),
  foreign: all('img, script, link, [src], [href]').length,
  lanes: all('.work').map(each => each.getBBox().height),
  edges: all('.edge').length,
  tasks: all('.tasks tbody').map(body => [...body.rows].map(row => row.innerText)),
  boxes: all('rect').map(each => each.getBoundingClientRect()),
  overflow: page.documentElement.scrollWidth > 1100,
  text: page.body.innerText,
})"></iframe>"""


def in_a_browser(user, tmp_path):
    user.swath("report", "-o", str(tmp_path / "report.html"))
    (tmp_path / "inspector.html").write_text(INSPECTOR)
    browser = [
        program("chromium"),
        "--headless",
        "--no-sandbox",
        f"--user-data-dir={tmp_path}/data",
    ]
    offline = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"]
    look = ["--allow-file-access-from-files", "--dump-dom", (tmp_path / "inspector.html").as_uri()]
    dom = subprocess.run([*browser, *offline, *look], capture_output=True, text=True, check=True)
    return json.loads(html.unescape(re.search("<pre>(.*?)</pre>", dom.stdout)[1]))


def test_the_page_in_a_real_browser(troubled, tmp_path):
    seen = in_a_browser(troubled, tmp_path)
    assert seen["headings"] == [
        "Timeline",
        "Processes",
        "Failures",
        "Failed tasks",
        "Slowest tasks",
        "Requested and used",
        "Load",
    ]
    assert sorted(seen["causes"]) == [
        "count: 1 task raised ValueError",
        "make: 1 task failed with exit code 3",
    ]
    assert "<img src=x onerror=alert(1)></pre>" in seen["text"]
    assert (seen["foreign"], seen["edges"], seen["overflow"]) == (0, 1, False)
    assert [height > 0 for height in seen["lanes"]] == [True, True]
    failed, slowest = ([row.split("\t")[:2] for row in rows] for rows in seen["tasks"])
    assert sorted(failed) == [["count[1]", "1"], ["make[2]", "2"]]
    assert sorted(name for name, _ in slowest) == ["count[0]", "make[0]", "make[1]"]


LONG_AND_BROAD = """
import swath

@swath.shell
def step(n):
    return "true"

def main():
    chain = [step(swath.Channel([]))]
    for _ in range(20):
        chain.append(step(chain[-1]))
    return step(chain[0].mix(*map(step, chain)))
"""


def test_a_long_and_broad_graph_shows_whole_at_its_full_size(user, tmp_path):
    user.write("pipeline.py", LONG_AND_BROAD)
    user.swath("run", "pipeline.py")
    seen = in_a_browser(user, tmp_path)
    assert len({(box["x"], box["y"]) for box in seen["boxes"]}) == 43
    assert all(box["left"] > 0 and box["right"] < 1100 for box in seen["boxes"])
    assert min(box["height"] for box in seen["boxes"]) >= 44
    page = (tmp_path / "report.html").read_text()
    assert len(re.findall("m-7-4|m-4-7", page)) == 20 + 21 + 22  # the arrows' heads


def test_the_slowest_successes_of_a_process_are_kept():
    usage = Usage()
    for task in range(30):
        usage.add(AttemptUsage(task, 1, 1, None, 0.0, task * 7 % 30, 0.0, 0), now=0)
    usage.add(AttemptUsage(30, 1, 1, None, 0.0, 99.0, 0.0, 0, Cause.EXIT), now=0)
    assert sorted(used.seconds for *_, used in usage.slowest) == list(range(20, 30))


def test_the_suggestion_is_a_valid_settings_file(troubled):
    page = troubled.swath("report", "-o", "-").stdout.decode()
    document = tomllib.loads("\n".join(re.findall(r"<pre>(\[process.*?)</pre>", page, re.DOTALL)))
    assert document["process"]["make"]["memory"] == "128M"
    assert Configuration.from_documents([("suggested", document)], None)


def test_a_reader_that_goes_away_is_no_mistake(troubled):
    reading, writing = os.pipe()
    os.close(reading)
    process = troubled.start_swath("report", "-o", "-", stdout=writing)
    os.close(writing)
    assert troubled.finish(process, code=141).stderr == ""


def test_suggestions_fit_the_largest_success_and_double_what_killed():
    usage = Usage()
    usage.requests.add(Resources(cpus=8))
    for seconds, peak in ((100.0, 2**30), (290.0, 3 * 2**30)):
        usage.add(AttemptUsage(0, 1, 1, None, 0.0, seconds, 1.5 * seconds, peak), now=0)
    assert usage.suggest() == {"memory": "4G", "time": "10m", "cpus": 2}
    usage.outgrown[Cause.MEMORY] = 4 * 2**30
    assert usage.suggest()["memory"] == "8G"


def test_a_process_that_is_used_twice_gets_one_suggestion_that_fits_both():
    usages = {"align": Usage(), "align-2": Usage()}
    usages["align"].add(AttemptUsage(0, 1, 1, None, 0.0, 290.0, 1.0, 2**20), now=0)
    usages["align-2"].add(AttemptUsage(1, 1, 2, None, 0.0, 1.0, 1.0, 3 * 2**30), now=0)
    assert suggestions(usages) == {"align": {"memory": "4G", "time": "10m"}}


def test_the_page_does_not_grow_with_tasks_or_their_output(user):
    user.swath("map", "--count", "200", "seq 3000 >&2; exit $(( {} % 100 + 1 ))", code=1)
    page = user.swath("report", "-o", "-").stdout
    assert b"70 rarer causes left out" in page
    assert b"100 more failed" in page
    assert len(page) < 70_000


@pytest.mark.on("slurm")
def test_a_time_limit_on_a_cluster_shows_in_every_view(site, user):
    site.map("--time", "2s", "echo before; sleep {}", ":::", "0", "600", code=1)
    rows = list(map(json.loads, user.swath("status", "--tasks", "jsonl").lines))
    assert [row["cause"] for row in rows] == [None, "time"]
    assert all(row["job"].isdigit() for row in rows)
    assert user.swath("logs", "--failed").lines == ["before"]
    page = user.swath("report", "-o", "-").stdout.decode()
    assert "map: 1 task ran out of time" in page
    assert re.search(r"<b>\d+</b>status calls", page)


@pytest.mark.parametrize("words", [("debug", "--into"), ("report", "--output")])
def test_a_web_address_is_no_place_to_write(user, words):
    """A web address where a view is to write."""
    assert "is a web address" in user.swath(*words, "s3://bucket/name", code=2).stderr
    assert not list(user.folder.iterdir())
