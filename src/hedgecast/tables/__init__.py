"""Files in and out: CSV, TSV, Parquet, JSON Lines and xlsx, of any size."""
