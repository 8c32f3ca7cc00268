"""The table of built-in runtimes, which the package root fills and `runtimes.registry` reads.

The root registers them because `triton` is implemented in `conversion`, which depends on `runtimes`. The table is here
so that `import kernelgate` does not load the registry.
"""

# Maps each name to "module:class", in listing order. A build tree has no package metadata to hold entry points.
BUILT_IN_RUNTIMES: dict[str, str] = {}
