"""Who may spend what: keys, prices, caps and the ledger. Money is a whole number of billionths of a dollar."""
