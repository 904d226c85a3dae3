"""What every stage shares: settings, records, the protocol, rows, and the rule for faults and proof."""
