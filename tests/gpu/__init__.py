"""Every CUDA path. `make test-gpu` runs these on a GPU; elsewhere they run on the CPU."""
