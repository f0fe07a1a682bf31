"""Running commands and Python functions in child processes. A slot calls `command.run_command` or `python.run_python`.

A command gets a process for each attempt. A Python function runs in a worker process that is kept for the next attempt
(`python_pool`; the process's own code is in `worker`). Both are a `child.Child`: a process in a session of its own,
which the agent stops as a whole, and which the keeper kills if the agent cannot.
"""
