"""Training several strategies over several seeds, with all else equal."""
