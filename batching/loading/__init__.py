"""What every loader shares: the position, the weights and bad items. No framework is imported."""
