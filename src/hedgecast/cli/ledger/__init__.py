"""`hedgecast ledger`. Each command is one transaction, and is safe to run again."""
