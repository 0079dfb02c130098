"""This package keeps what runs leave behind. docs/store.md has the formats."""
