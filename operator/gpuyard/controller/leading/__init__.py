"""The Lease, and a client that stops acting when it is lost."""
