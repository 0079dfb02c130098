"""A real Jupyter kernel, reached through sockets in the test's own folder."""

import sys

import pytest
from jupyter_client import KernelManager
from jupyter_client.kernelspec import KernelSpec

from tests.support.waiting import until

DEFINITIONS = """\
import dataclasses, os, time
import swath

@dataclasses.dataclass
class Score:
    value: int

def train(n):
    with open("ran", "a") as file:
        print(n, file=file)
    while n and not os.path.exists("gate"):
        time.sleep(0.05)
    return Score(n * n)
"""
OPENING = 'swath.Executor(cache=True, name="sweep", max_running=1, group=1)'
SWEEP = "print([each.value for each in pool.map(train, range(4))])"
OPEN, IN_A_BLOCK = f"pool = {OPENING}\n{SWEEP}", f"with {OPENING} as pool:\n    {SWEEP}"


class Notebook:
    def __init__(self, user, home):
        self.manager = KernelManager(
            transport="ipc", ip=str(home / "socket"), connection_file=str(home / "kernel.json")
        )
        command = [sys.executable, "-m", "ipykernel_launcher", "-f", "{connection_file}"]
        self.manager._kernel_spec = KernelSpec(argv=command, language="python")
        variables = {**user.environment, "IPYTHONDIR": str(home / "ipython")}
        self.manager.start_kernel(cwd=user.folder, env=variables)
        self._connect()

    def _connect(self):
        self.client = self.manager.client()
        self.client.start_channels()
        self.client.wait_for_ready(120)
        self.run(DEFINITIONS)

    def restart(self):
        self.client.stop_channels()
        self.manager.restart_kernel()
        self._connect()

    def begin(self, cell):
        self._cell = self.client.execute(cell, stop_on_error=False)

    def messages(self):
        while True:
            message = self.client.get_iopub_msg(timeout=120)
            is_cells = message["parent_header"].get("msg_id") == self._cell
            yield message["msg_type"], message["content"]
            if is_cells and message["content"].get("execution_state") == "idle":
                return

    def finish(self):
        """Return what the cell printed, and the name of what it raised."""
        shown = ""
        for kind, content in self.messages():
            if kind == "error" or content.get("name") == "stdout":
                shown += content.get("text") or content["ename"]
        return shown.strip()

    def run(self, cell):
        self.begin(cell)
        return self.finish()

    def interrupt(self):
        self.manager.interrupt_kernel()
        assert self.finish() == "KeyboardInterrupt"


@pytest.fixture
def notebook(user, home):
    notebook = Notebook(user, home)
    yield notebook
    user.write("gate", "")
    notebook.client.stop_channels()
    notebook.manager.shutdown_kernel(now=True)


def test_an_interrupt_cancels_the_jobs_only_if_it_leaves_a_with_block(site, user, notebook):
    notebook.begin(OPEN)
    until(lambda: "1" in user.lines_of("ran"))
    notebook.interrupt()
    notebook.begin("try:\n    os.mkdir('waiting')\nfinally:\n    pool.shutdown()")
    until((user.folder / "waiting").exists)
    notebook.interrupt()
    notebook.begin(OPEN)
    user.write("gate", "")
    assert notebook.finish() == notebook.run(SWEEP) == "[0, 1, 4, 9]"
    assert user.lines_of("ran") == list("0123")
    (user.folder / "gate").unlink()
    notebook.begin("with pool:\n    pool.submit(train, 4).result()")
    until(lambda: "4" in user.lines_of("ran"))
    notebook.interrupt()
    assert not site.queued() and user.status("sweep")["state"] == "interrupted"


@pytest.mark.parametrize("cell", [OPEN, IN_A_BLOCK], ids=["open", "in a block"])
def test_after_a_restart_the_same_cell_collects_the_sweep(user, notebook, cell):
    notebook.begin(cell)
    until(lambda: "1" in user.lines_of("ran"))
    notebook.restart()
    notebook.begin(cell)
    next(c for _, c in notebook.messages() if "taking over run sweep" in c.get("text", ""))
    user.write("gate", "")
    assert notebook.finish() == "[0, 1, 4, 9]"
    assert user.lines_of("ran") == list("0123")


def test_progress_is_one_output_that_is_kept_up_to_date(user, notebook):
    notebook.begin(IN_A_BLOCK.replace("cache=True", "progress=True"))
    outputs, rows = set(), []
    for kind, content in notebook.messages():
        if kind in ("display_data", "update_display_data"):
            outputs.add((kind, content["transient"]["display_id"]))
            rows += [line.split()[:7] for line in content["data"]["text/plain"].splitlines()[2:]]
        if ["call", "2", "0", "1", "1", "0", "0"] in rows:
            user.write("gate", "")
    assert len(outputs) == 2 and rows[-1] == ["call", "0", "0", "0", "4", "0", "0"]
