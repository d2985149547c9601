"""Every scheduling decision, with no I/O, clock or randomness.

`scheduler.Scheduler` is the way in. docs/engine.md explains the rest.
"""
