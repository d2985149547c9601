"""Whatever order its sources arrive in, a feed passes on only the newest."""

import pytest

from gpuyard.controller.watching.feed import Feed, Rewound
from gpuyard.kube import Listing, resources


def node(name, version):
    return {"metadata": {"name": name, "resourceVersion": str(version)}}


@pytest.fixture
def heard():
    return []


@pytest.fixture
def feed(heard):
    return Feed(
        resources.NODES, lambda key, obj: heard.append((key, obj and int(obj["metadata"]["resourceVersion"])))
    )


def test_an_event_older_than_our_own_write_and_its_echo_are_dropped(feed, heard):
    for version in (10, 9, 10, 11):
        feed.observe(node("a", version))
    assert heard == [("a", 10), ("a", 11)]


def test_a_late_reply_does_not_revive_a_deleted_object(feed, heard):
    feed.forget(node("a", 6))
    feed.observe(node("a", 5))
    assert not heard


def test_a_late_deletion_spares_the_successor_of_that_name(feed):
    feed.observe(node("a", 7))
    feed.forget(node("a", 6))
    assert "a" in feed


def test_a_listing_deletes_what_it_lacks_unless_that_is_newer(feed, heard):
    feed.observe(node("gone", 3))
    feed.observe(node("new", 12))
    feed.replace(Listing([node("kept", 4)], "10"))
    feed.observe(node("gone", 8))
    assert heard[2:] == [("kept", 4), ("gone", None)]


def test_an_audit_notices_a_missed_change_and_a_missed_deletion(feed):
    feed.replace(Listing([node("a", 1), node("b", 2)], "2"))
    assert not feed.confirm(Listing([node("a", 3), node("b", 2)], "4"))
    assert not feed.confirm(Listing([node("a", 1)], "4"))
    assert feed.confirm(Listing([node("a", 1), node("b", 2)], "4"))


def test_a_restored_api_server_is_not_mistaken_for_old_news(feed):
    feed.replace(Listing([], "100"))
    with pytest.raises(Rewound):
        feed.check(Listing([], "50"), feed.newest)


@pytest.mark.parametrize("back", [node("changed", 5), node("deleted", 6), node("long-gone", 2)])
def test_an_object_from_the_past_shows_a_restore_that_raised_the_revision(feed, back):
    feed.replace(Listing([node("changed", 5), node("deleted", 6)], "10"))
    feed.observe(node("changed", 11))
    feed.forget(node("deleted", 12))
    with pytest.raises(Rewound):
        feed.replace(Listing([back], "1000"))


def test_a_listing_that_was_overtaken_is_no_restore(feed, heard):
    feed.replace(Listing([node("a", 11)], "12"))
    feed.replace(Listing([node("a", 5), node("deleted", 6)], "10"))
    assert heard == [("a", 11)]


def test_one_unreadable_object_does_not_hide_the_others(heard):
    feed = Feed(resources.NODES, lambda key, _: heard.append(int(key)))
    feed.replace(Listing([node("bad", 1), node("2", 2)], "2"))
    assert heard == [2] and feed.listed.is_set()
