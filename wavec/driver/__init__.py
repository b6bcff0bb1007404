"""Gets programs from sources, files, the cache and bundles. It imports the compiler only on a miss."""
