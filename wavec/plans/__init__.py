"""From a problem to the stages that compute it: problems, builders, registries, graphs and plans."""
