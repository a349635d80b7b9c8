"""Parquet shards, the manifests that publish them, and the DuckDB views over both."""
