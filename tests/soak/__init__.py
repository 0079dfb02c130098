"""A long run on the five hosts while things break: `make soak`. See docs/testing.md."""
