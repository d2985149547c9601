"""The keeper: a pod that holds the ledger's SQLite file on a volume, so that an install needs no database.

`server` runs in it, `client` is the leader's way to it, and `wire` is what passes between them. The leader's
`steward` makes it from `objects`, and `bequest` passes a backlog on to the next leader while it is away.
"""

NAME = "gpuyard-ledger"
"""Of its StatefulSet, claim, Service and ServiceAccount, and the audience of the tokens that it takes."""
POD = f"{NAME}-0"
PORT = 8080
MOVED_ANNOTATION = "gpuyard.io/moved-to"
"""On the claim: the database that has all its history."""
