"""The same workloads for each system. Each module enqueues them when it is run."""
