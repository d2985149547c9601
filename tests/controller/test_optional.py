"""A kind that the API server doesn't serve holds nothing up."""

import asyncio
from dataclasses import replace

from gpuyard.controller.watching.optional import OptionalFeed
from gpuyard.kube import resources


def test_a_kind_that_is_not_served_counts_as_listed_and_says_so(sandbox):
    async def first_listing():
        unserved = replace(resources.RESOURCE_SLICES, api_version="resource.k8s.io/v99")
        feed = OptionalFeed(unserved, print, lambda: None)
        running = asyncio.create_task(feed.run(sandbox.kube))
        await asyncio.wait_for(feed.listed.wait(), 10)
        return feed.missing, running.cancel()

    missing, was_still_running = sandbox.call(first_listing())
    assert missing == "the cluster does not serve resourceslices of resource.k8s.io/v99" and was_still_running
