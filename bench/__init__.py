"""The benchmark: each workload beside its floor, its target and its peers."""
