"""CSV, Parquet and ARFF files to numbers, for both tracks. Never imports torch."""
