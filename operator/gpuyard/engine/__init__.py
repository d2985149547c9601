"""Every scheduling decision, with no I/O, clock or randomness.

A caller keeps one `State`, tells it what it sees (`model`), and calls `cycle.cycle(state, now)`.
The answer is a `plan.Plan`: the jobs whose `record.Record` changed, and why. Records are all that has
to be stored; a new State that is given the same objects and records carries on where the old one was.

The folders are layers, listed in docs/architecture.md. Each imports only those below it.
"""
