"""How a run begins and ends, and what its pods say of it. Only `runs` changes a run."""
