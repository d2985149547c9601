"""The operator: it watches the cluster, runs the engine in one loop and carries out what it decides.

`office.Office` runs one `loop.Loop` after another. Start reading at the loop, which wires the rest together.
"""
