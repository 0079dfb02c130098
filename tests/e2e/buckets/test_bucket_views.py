PIPELINE = """
import swath

@swath.shell(output="large.bin")
def grow():
    return "head -c 100000 /dev/zero > large.bin"

@swath.shell
def fail(large: swath.File):
    return 'wc -c < "$large"; exit 1'

def main():
    return grow() | fail, grow().concat_files("all").map(str)
"""


def test_a_run_in_a_bucket_is_debugged_reported_and_cleaned(bucket, user, home):
    user.environment.update(bucket.variables)
    user.write("swath.toml", f'store = "{bucket.url}/store"')
    user.write("pipeline.py", PIPELINE)
    user.swath("run", "pipeline.py", code=1)
    assert user.swath("debug", code=1).lines == ["100000"]
    assert b"fail: 1 task failed" in user.swath("report", "-o", "-").stdout
    before = sum(map(len, bucket.objects().values()))
    assert list(home.glob("cache/swath/*/files/*/*/all"))
    user.swath("clean", "--all")
    assert not list(home.glob("cache/swath/*/*"))
    assert before - sum(map(len, bucket.objects().values())) > 100_000
    assert not [key for key in bucket.objects() if "/runs/" in key or "/files/" in key]
