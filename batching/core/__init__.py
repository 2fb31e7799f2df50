"""The planning pipeline: select -> order -> cut -> arrange -> shard -> Plan."""
