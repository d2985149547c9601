"""A conflict that names no object which exists is only tried again."""

from tests.controller.yard import Yard, task


def test_the_creation_of_an_index_conflicts_with_a_job_that_is_gone(cluster, operator, proxy):
    operator.start()
    yard, refused = Yard(cluster), []
    yard.set_up(a=4)

    def conflict(request):
        if request.method == "POST" and request.path.endswith("/gpujobs") and not refused:
            refused.append(request.path)
            return 409
        return None

    proxy.fault = conflict
    yard.submit("sweep", task(duration="0s"), array={"indexes": "0-1"})
    yard.until("sweep", phase="Succeeded")
    assert refused and not operator.entries(level="error")
