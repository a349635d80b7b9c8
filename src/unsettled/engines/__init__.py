"""Model calls: three engines behind one interface, the ledger of attempts, and the pool of Ray actors."""
