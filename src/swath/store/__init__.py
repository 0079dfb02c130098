"""What runs leave behind: journals, manifests, logs and files. docs/store.md has the formats."""
