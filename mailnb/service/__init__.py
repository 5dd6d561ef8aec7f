"""The running service: a supervisor that holds the sockets, and the workers that it forks.

Start at `supervisor.Supervisor`.
"""
