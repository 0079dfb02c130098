"""Sample sheets, for every task source that takes one."""
