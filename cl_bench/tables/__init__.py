"""CSV and Parquet files to numbers, for both tracks. Never imports torch."""
