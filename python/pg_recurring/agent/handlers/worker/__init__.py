"""A Python worker process: it imports each handler's module once, and serves one attempt at a time.

Its standard input is a socket to the agent, and each message on it is one line of JSON:

    agent     {"path", "dsn", "database", "tickets"}            once, first
    worker    an empty line                                     once: from now on it answers SIGTERM
    agent     [{"function", "reuse", "variables", "run"}, ...]  a batch of attempts
    agent     {"stop"}                                          just before SIGTERM: the reason for it
    worker    {"ending", "outcome", "goes_on", "exits"}         for each attempt that it has begun

Unless it `goes_on`, it drops the rest of the batch: see `tickets`. If it `exits` because of something that the
handler has left running, "leftover" says what.

It also exits when the agent closes the socket. What it prints goes to the output of the attempt that it is serving.
Start-up time counts, so psycopg and asyncio are imported only for handlers that need them.
"""
