from olmkit.kube import kinds


async def test_it_is_the_version_that_it_says(bare_cluster, client, namespace):
    assert await client.version() == bare_cluster.kubernetes
    assert await client.get(kinds.NAMESPACE, namespace)
