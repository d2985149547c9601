"""Making the cluster match the engine's records: statuses, pods and Events."""
