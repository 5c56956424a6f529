"""Runs graphs on a GPU. One `GpuHost` owns the device; a server's workers reach it through a `GpuClient`."""
