"""Other schedulers' files and tables, turned into our file.

Each reader adds jobs to a Conversion, and a note for whatever it could not carry over as it was.
"""
