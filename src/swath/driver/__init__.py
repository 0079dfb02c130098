"""The one loop that joins a task source, the plan, a backend and the store."""
