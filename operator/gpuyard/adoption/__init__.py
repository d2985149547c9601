"""Reading Jobs, pods and the kinds of other controllers as work for the queue. The controller does the I/O.

Each such workload gets a *stand-in*: a GpuJob that stores its record, so that the engine sees one kind of
job. The workload alone says what the stand-in asks for.
"""
