"""The usage ledger: who had which GPUs, when, and why they lost them.

`recorder` listens on the operator's loop, and `backlog` carries what it hears to a thread, which hands it to
a `store`: a database, or the pod that `keeper` runs. There `writing` stores what `bookkeeping` makes of it.
`queries` answers the commands and `routes`, and `merging` adds one ledger to another.
SQLAlchemy is imported only off the loop, and Alembic only when there is something to migrate.
"""
