"""From an op to the stages that compute it: records, registries, graphs and plans."""
