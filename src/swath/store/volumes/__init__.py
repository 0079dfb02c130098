"""A volume holds a store's bytes: in a folder, in a bucket, or behind a login node."""
