from tests.support.sharing import share_a_value


def test_a_shared_value_reaches_workers_through_a_bucket(bucket, user):
    share_a_value(user, store=f"{bucket.url}/store")
