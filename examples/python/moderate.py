"""Stores a moderator's decisions on photos, and publishes each in the same transaction.

    DATABASE_URL=... python3 moderate.py 42 approved 43 rejected
"""
import json
import os
import sys

import psycopg


def decide(conn, photo_id, decision):
    """Returns the id of the decision's event."""
    payload = {"photo_id": photo_id}
    if decision == "rejected":
        payload["reason"] = "not a photo of the place"
    with conn.transaction():
        conn.execute("INSERT INTO decisions (photo_id, decision) VALUES (%s, %s)", (photo_id, decision))
        return conn.execute(
            "SELECT eventkit.add_event('moderation', %s, %s, %s)",
            (f"moderation.{decision}", f"photo:{photo_id}", json.dumps(payload)),
        ).fetchone()[0]


if __name__ == "__main__":
    with psycopg.connect(os.environ["DATABASE_URL"], autocommit=True) as conn:
        for photo_id, decision in zip(sys.argv[1::2], sys.argv[2::2]):
            print(decide(conn, int(photo_id), decision))
