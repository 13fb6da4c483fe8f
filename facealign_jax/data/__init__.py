"""Images, video, tables and annotations on disk. Readers convert to 0-based pixels."""
