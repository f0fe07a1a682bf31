"""The agent: it ticks, claims runs and executes them. Every scheduling rule is the database's.

One asyncio loop does everything, and nothing in it blocks: whatever may hang (connecting, cancelling, reading a file)
goes to a thread. Read `service`, `database`, `dispatcher` and `slot`, in that order. Each Python worker imports this
package, so this file imports nothing.
"""
