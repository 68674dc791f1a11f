"""What every stage shares: records, findings, errors, limits and file access."""
