"""Finding the secrets in a record, and masking them in every place where they recur."""
