# A folder, or an s3:// URI.
root: storage
