"""The `Volume` on a bucket, and files to and from one."""

import os
import random
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from swath.buckets import bucket as requests
from swath.buckets import segments, transfer
from swath.buckets.bucket import PIECE_BYTES, bucket_at
from swath.formats import trees
from swath.formats.spec import Item
from swath.model.errors import StoreError, SwathError
from swath.store.files.bucket import BucketFiles
from swath.store.files.folder import FolderFiles
from swath.store.layout import Store
from swath.store.volumes import page_cache
from swath.store.volumes.bucket import BucketVolume
from tests.support.waiting import until

only_gcs = pytest.mark.parametrize("bucket", ["gcs"], indirect=True)
only_s3 = pytest.mark.parametrize("bucket", ["s3"], indirect=True)


def test_reads_are_those_of_a_file_that_was_appended_to(bucket, monkeypatch):
    monkeypatch.setattr("swath.store.volumes.bucket._BLOCK_BYTES", 100)
    monkeypatch.setattr(page_cache, "MOST_BYTES", 1000)
    choose, path = random.Random(1), "runs/é 100% #?+&=@1/journal-1"
    writer, reader = BucketVolume(f"{bucket.url}/a b/"), BucketVolume(f"{bucket.url}/a b")
    whole = b"first"
    assert writer.create(path, [whole])
    for _ in range(12):
        piece = choose.randbytes(choose.choice([0, 1, 99, 100, 350]))
        assert writer.append(path, [piece], sync=True) == len(whole)
        whole += piece
    assert reader.list("runs") == ["é 100% #?+&=@1"]
    assert reader.list(os.path.dirname(path)) == ["journal-1"]
    assert reader.size(path) == len(whole)
    assert reader.read(path) == whole
    for _ in range(30):
        start, size = choose.randrange(len(whole) + 50), choose.randrange(400)
        assert reader.read(path, start, size) == whole[start : start + size]
    writer.remove(path)
    assert bucket.objects() == {}


@pytest.mark.parametrize("new", [b"after!", b"less", b"", b"more than before"])
def test_a_replaced_file_is_read_anew(bucket, new):
    writer, reader = BucketVolume(bucket.url), BucketVolume(bucket.url)
    writer.replace("run/file", b"before")
    assert writer.read("run/file") == reader.read("run/file") == b"before"
    writer.replace("run/file", new)
    assert writer.read("run/file") == new
    assert reader.size("run/file") == len(new)
    assert reader.read("run/file") == new


def test_a_removed_manifest_leaves_no_segment_for_a_late_job(bucket):
    volume = BucketVolume(f"{bucket.url}/store")
    for name in ("manifest-1", "manifest-1", "manifest-10"):
        volume.append(f"run/{name}", [b"tasks"], sync=True)
    assert f"store/{volume.segment_at('run/manifest-1', 0)}" in bucket.objects()
    volume.remove("run/manifest-1")
    assert list(bucket.objects()) == [f"store/{volume.segment_at('run/manifest-10', 0)}"]
    assert volume.read("run/manifest-1") == b""


def test_of_rivals_one_creates_a_file(bucket):
    def create(number):
        return BucketVolume(bucket.url).create("run/journal-2", [b"%d" % number])

    with ThreadPoolExecutor(6) as pool:
        won = list(pool.map(create, range(6)))
    assert won.count(True) == 1
    assert bucket.objects() == {"run/journal-2": b"%d" % won.index(True)}
    assert create(won.index(True)), "a lost reply must not lose the claim"


@only_gcs
def test_a_file_with_no_news_costs_no_request_and_a_segment_one(bucket):
    writer, reader = BucketVolume(bucket.url), BucketVolume(bucket.url)
    writer.append("logs/a.log", [bytes(10_000)], sync=True)
    reader.list("logs")
    bucket.requests.clear()
    for offset in range(0, 20_000, 100):
        reader.read("logs/a.log", offset, 100)
    assert len(bucket.requests) == 1


@only_gcs
def test_a_long_history_is_not_listed_again_and_again(bucket):
    for n in range(3500):
        bucket.put(segments.key_of("logs/a.log", n, time.time() - 9000 + n), b"x")
    volume = BucketVolume(bucket.url)
    assert volume.size("logs/a.log") == 3500
    bucket.put(segments.key_of("logs/a.log", 3500, time.time() - 60), b"late")
    bucket.requests.clear()
    assert volume.size("logs/a.log") == 3504
    assert len(bucket.requests) == 2


@only_gcs
@pytest.mark.parametrize(("writers", "readers"), [(-600, 0), (0, 600), (600, -600)])
def test_news_in_a_long_history_shows_whatever_the_clocks_say(
    bucket, monkeypatch, writers, readers
):
    def set_clock(skew):
        clock = SimpleNamespace(time=lambda: time.time() + skew, monotonic=time.monotonic)
        for module in ("buckets.segments", "buckets.bucket", "store.volumes.bucket"):
            monkeypatch.setattr(f"swath.{module}.time", clock)

    for n in range(3000):
        bucket.put(segments.key_of("logs/a.log", n, time.time() - 9000), b"x")
    reader = BucketVolume(bucket.url)
    set_clock(readers)
    reader.list("logs")
    set_clock(writers)
    for piece in (b"first", b"second"):
        BucketVolume(bucket.url).append("logs/b.log", [piece], sync=True)
    set_clock(readers)
    reader.list("logs")
    assert reader.read("logs/b.log") == b"firstsecond"
    assert reader.age("logs/b.log") < 300


@only_gcs
def test_a_segment_that_comes_late_fills_its_hole(bucket):
    volume = BucketVolume(bucket.url)
    bucket.put(segments.key_of("logs/a.log", 2, 1), b"cd")
    assert volume.read("logs/a.log") == b"\0\0cd"
    bucket.put(segments.key_of("logs/a.log", 0, 1), b"ab")
    volume.list("logs")
    assert volume.read("logs/a.log") == b"abcd"


def test_a_folder_comes_back_as_it_went(bucket, tmp_path):
    source, target = tmp_path / "source", tmp_path / "target"
    (source / "empty").mkdir(parents=True)
    (source / "sub dir").mkdir()
    large = random.Random(1).randbytes(PIECE_BYTES + 1000)
    (source / "sub dir/large ü%20#.bin").write_bytes(large)
    (source / "nothing").touch()
    (source / "program").write_text("true")
    (source / "program").chmod(0o755)
    transfer.upload(str(source), f"{bucket.url}/f")
    transfer.download(f"{bucket.url}/f", str(target))

    def described(folder):
        return {
            path.relative_to(folder): path.is_dir() or (path.read_bytes(), path.stat().st_mode & 64)
            for path in folder.rglob("*")
        }

    assert described(target) == described(source)
    assert "f/sub dir/large ü%20#.bin" in bucket.objects()
    assert sum("partNumber" in target for _, target in bucket.requests) == 2
    with transfer.open_url(f"{bucket.url}/f/sub dir/large ü%20#.bin") as file:
        file.seek(-5, os.SEEK_END)
        assert file.read() == large[-5:]


@only_gcs
def test_a_folder_that_cannot_be_read_whole_is_not_sent(bucket, tmp_path, monkeypatch):
    (tmp_path / "locked").mkdir()
    (tmp_path / "open").touch()
    scandir = os.scandir

    def as_a_plain_user(path):
        if path.endswith("locked"):
            raise PermissionError(13, "Permission denied", path)
        return scandir(path)

    with monkeypatch.context() as patch, pytest.raises(PermissionError, match="locked"):
        patch.setattr(os, "scandir", as_a_plain_user)
        transfer.upload(str(tmp_path), f"{bucket.url}/f")
    assert not bucket.objects()


@only_gcs
@pytest.mark.parametrize("leads_to", ["nowhere", "."])
def test_an_input_goes_without_its_links_that_dangle_or_loop(bucket, tmp_path, leads_to):
    source, target = tmp_path / "source", tmp_path / "target"
    (source / "sub").mkdir(parents=True)
    (source / "sub/link").symlink_to(leads_to)
    (source / "data").write_text("kept")
    store = Store.at(bucket.url, print)
    files = BucketFiles(store.volume, FolderFiles(store.cache), nodes_see_us=False)
    packed, sent = (files.for_task(Item("source", str(source))) for _ in range(2))
    assert [name for name, *_ in trees.packed_members(packed.packed)] == ["", "data", "sub"]
    files.copy_to(sent.path, str(target))
    assert sorted(path.name for path in target.rglob("*")) == ["data", "sub"]
    assert (target / "data").read_text() == "kept"
    with pytest.raises(StoreError, match=r"cannot copy .*absent: No such file"):
        files.for_task(Item("absent", str(tmp_path / "absent")))


def test_a_passing_failure_is_waited_out_and_told_of_once(bucket, monkeypatch):
    monkeypatch.setattr(requests, "_CLIENT_RETRY_SECONDS", 0)
    said = []
    volume = BucketVolume(bucket.url, said.append)
    volume.list("run")
    bucket.failing = True
    with ThreadPoolExecutor(1) as pool:
        appending = pool.submit(volume.append, "run/journal-1", [b"kept"], sync=True)
        until(lambda: said)
        bucket.failing = False
        appending.result()
    assert said == [
        f"waiting for {bucket.url}, since the server said SlowDown: "
        "Please reduce your request rate. Ctrl-C twice gives up."
    ]
    assert list(bucket.objects().values()) == [b"kept"]


@only_gcs
def test_a_lasting_failure_ends_the_wait(bucket, monkeypatch):
    monkeypatch.setattr(requests, "_CLIENT_RETRY_SECONDS", 0)
    monkeypatch.setattr(requests, "PATIENCE_SECONDS", 0.1)
    volume = BucketVolume(bucket.url)
    volume.list("")
    bucket.failing = True
    with pytest.raises(StoreError, match="SlowDown"):
        volume.list("")


def test_a_missing_bucket_is_named(bucket):
    with pytest.raises(StoreError, match=f"the bucket {bucket.url}x does not exist"):
        Store.at(f"{bucket.url}x/store").runs()


def test_a_server_that_is_not_there_is_named(bucket, monkeypatch):
    monkeypatch.setattr(requests, "_CLIENT_RETRY_SECONDS", 0)
    bucket.server.close()
    with pytest.raises(StoreError, match=f"{bucket.server.url[7:]} does not answer"):
        Store.at(bucket.url).runs()


@only_s3
def test_credentials_wrong_missing_and_from_a_profile(bucket, monkeypatch, tmp_path):
    key, secret = (bucket.variables[f"AWS_{n}"] for n in ("ACCESS_KEY_ID", "SECRET_ACCESS_KEY"))

    def runs():
        bucket_at.cache_clear()
        return Store.at(bucket.url).runs()

    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "mistyped")
    with pytest.raises(StoreError, match=r"access is denied \(SignatureDoesNotMatch"):
        runs()
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    with pytest.raises(StoreError, match=r"there are no AWS credentials\. Set AWS_PROFILE"):
        runs()
    file = tmp_path / "credentials"
    file.write_text(f"[lab]\naws_access_key_id = {key}\naws_secret_access_key = {secret}\n")
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(file))
    monkeypatch.setenv("AWS_PROFILE", "lab")
    assert runs() == []


@only_gcs
def test_missing_google_credentials_name_the_cure(bucket, monkeypatch, tmp_path):
    monkeypatch.delenv("STORAGE_EMULATOR_HOST")
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(tmp_path / "absent.json"))
    with pytest.raises(StoreError, match=r"absent.json was not found\. Run `gcloud auth"):
        Store.at(bucket.url).runs()


@pytest.mark.parametrize(("scheme", "extra"), [("s3", "aws"), ("gs", "google")])
def test_a_missing_extra_gives_the_install_command(scheme, extra, monkeypatch):
    monkeypatch.setitem(sys.modules, "obstore", None)
    with pytest.raises(StoreError, match=rf"pip install 'swath\[{extra}\]'"):
        Store.at(f"{scheme}://no-extra/store").runs()


@pytest.mark.parametrize("url", ["s3://", "az://a/b", "s3://key:secret@a/b", "S3://a", "gs:///a"])
def test_other_urls_are_refused(url):
    with pytest.raises(SwathError, match="a store is a folder, s3://BUCKET") as refusal:
        Store.at(url)
    assert "secret" not in str(refusal.value)


@only_gcs
def test_many_heartbeats_cost_a_reader_few_requests(bucket):
    writer, beats = BucketVolume(bucket.url), [b"beat %d;" % n for n in range(130)]
    writer.create("run/journal-1", [b"claim;"])
    follower = BucketVolume(bucket.url)
    for number, beat in enumerate(beats):
        writer.append("run/journal-1", [beat], sync=True)
        if number == 40:
            follower.list("run")
    bucket.requests.clear()
    assert BucketVolume(bucket.url).read("run/journal-1") == b"claim;" + b"".join(beats)
    assert len(bucket.requests) == 2 + 5
    follower.list("run")
    assert follower.read("run/journal-1") == b"claim;" + b"".join(beats)


@only_s3
def test_a_bucket_in_another_region_is_found(bucket):
    forward = bucket.server.answer

    def answer(method, target, headers, body):
        if "/eu-north-1/" in headers.get("Authorization", ""):
            return forward(method, target, headers, body)
        return 301, {"x-amz-bucket-region": "eu-north-1"}, b""

    bucket.server.answer = answer
    volume = BucketVolume(bucket.url)
    assert volume.list("") == []
    assert volume.address() == (bucket.server.url, "eu-north-1")
