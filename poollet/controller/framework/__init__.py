"""What all controllers share: the builder, indexes, pool liveness and the capacity ledger."""
