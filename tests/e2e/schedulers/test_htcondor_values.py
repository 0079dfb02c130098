import pytest

from tests.support.sharing import share_a_value


@pytest.mark.on("htcondor")
def test_a_shared_value_is_transferred(site, user):
    user.write("swath.toml", "[backend.htcondor]\ntransfer = true\n")
    share_a_value(user, on="htcondor")
