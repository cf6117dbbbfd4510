"""Process-level services for every layer: caching, JIT compilation, memory, parallelism and progress bars."""
