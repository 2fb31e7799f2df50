"""The strategies, one a file. Each holds only its idea; the core keeps the promises."""
