"""From a policy's proposals to the writes of one transaction."""
