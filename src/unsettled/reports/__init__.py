"""The report: one HTML file with its figures and tables. It only reads the store."""
