"""Other schedulers' files and tables, turned into our file.

Each reader adds jobs to a Conversion, and a note for whatever it could not carry over as it was.
"""

RUBY_KINDS = ("que-scheduler", "resque-scheduler", "sidekiq-cron", "solid-queue")
# Whether the lines name a user.
CRONTAB_KINDS = {"crontab": None, "user-crontab": False, "system-crontab": True}
KINDS = (*RUBY_KINDS, "qbt-rules", *CRONTAB_KINDS)
