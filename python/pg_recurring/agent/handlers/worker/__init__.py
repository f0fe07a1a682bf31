"""A Python worker process: it imports each handler's module once, and serves its attempts.

It serves one at a time (`serving`), or as a *shared* worker many of one async function (`sharing`). Its standard input
is a socket to the agent, and each message on it is one line of JSON:

    agent     {"path", "dsn", "database", "shared", ...}           once, first
    agent     {"load", "variables"}                                import this [function, hook]
    worker    {"ending", "outcome"}                                how that went
    agent     {"call", "run", "variables" or "sent_at"}            an attempt
    agent     {"stop", "reason"}                                   stop the attempt of this token
    worker    {"token", "output"}                                  what an attempt has printed, in a shared worker
    worker    {"token", "waits"}                                   why it cannot have a connection yet
    worker    {"token", "ending", "outcome", "stopped", "exits", "retires"}

With `exits`, the attempt is over only when the process is. `retires` is a reason to give it no further attempts.

It exits when the agent closes the socket. A signal stops nothing by itself, since it may have been meant for the whole
service: the agent sends "stop" first. Start-up time counts, so psycopg and asyncio are imported only when needed.
"""
