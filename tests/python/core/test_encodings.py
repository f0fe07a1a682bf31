"""Text is cut between characters, also where the server counts bytes."""

import psycopg
import pytest

from support import value


def test_a_sql_ascii_database_keeps_whole_characters(cluster):
    cluster.psql("CREATE DATABASE bytes OWNER app ENCODING SQL_ASCII LOCALE 'C' TEMPLATE template0")
    with psycopg.connect(cluster.dsn("bytes", "app"), autocommit=True, client_encoding="UTF8") as db:
        db.execute("CREATE EXTENSION pg_recurring")
        db.execute("SELECT recurring.schedule('j', '1 hour', 'SELECT 1'), recurring.tick()")
        db.execute("SELECT recurring.fail(run_id, token, %s) FROM recurring.claim('a')", ["€" * 30000])
        assert value(db, "SELECT error FROM recurring.runs") == "€" * 21845
        assert value(db, "SELECT detail FROM recurring.health WHERE problem = 'failed'").endswith("€...")
        with pytest.raises(psycopg.errors.InvalidParameterValue, match=r"é\.\.\."):
            db.execute("SELECT recurring.schedule(%s)", ["é" * 600])
