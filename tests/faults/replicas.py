"""One operator or several, of which faults strike the one that leads."""

from contextlib import contextmanager

from gpuyard.api import names


class Replicas:
    def __init__(self, cluster, *members):
        self._cluster = cluster
        self.members = members

    def leader(self):
        """Waits until the one that the Lease names is scheduling."""

        def scheduling():
            lease = self._cluster.get("Lease", names.LEASE, names.SYSTEM_NAMESPACE)
            port = int(lease["metadata"]["annotations"][names.ADDRESS_ANNOTATION].rpartition(":")[2])
            return next(
                (m for m in self.members if m.port == port and m.get("/readyz") == (200, "ok\n")), None
            )

        return self._cluster.wait(scheduling, "a leader", timeout=60)

    def start(self):
        for member in self.members:
            if not member.running:
                member.start()

    @contextmanager
    def down(self):
        """All of them. The standby goes first, so that it doesn't take over."""
        leader = self.leader()
        for member in sorted(self.members, key=lambda member: member is leader):
            member.kill()
        yield
        self.start()

    def log(self):
        return "".join(member.log() for member in self.members)
