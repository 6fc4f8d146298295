"""The planner's loops. All of them read a `bellman.Model` and share its backup and error bound."""
