import pytest

from tests.support import tester
from tests.support.sharing import share_a_value


@pytest.mark.on("slurm")
def test_a_shared_value_is_sent_to_the_login_node(server, laptop):
    laptop.write("swath.toml", f'[backend.slurm]\npython = "{tester.python()}"')
    share_a_value(laptop, host="cluster")
