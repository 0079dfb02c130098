"""Python workers import these modules on the nodes, so they stay small."""
