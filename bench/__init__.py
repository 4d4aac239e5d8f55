"""sigmaspace beside its peers. `make bench` runs this, and it rewrites the tables and plots of docs/benchmarks.md."""
