"""A sharded store on a Ray cluster of two nodes on this machine, beside a local store and another build."""
