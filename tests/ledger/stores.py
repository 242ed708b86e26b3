"""What an operator does to a store behind a ledger's back."""

import secrets
from pathlib import Path

import psycopg


def sql(url, statement):
    with psycopg.connect(url.partition("?")[0], autocommit=True) as connection:
        cursor = connection.execute(statement)
        return cursor.fetchall() if cursor.description else None


def schema_of(url):
    return url.partition("ledger=")[2]


def take_away(place):
    if isinstance(place, Path):
        place.rename(place.with_name(secrets.token_hex(4)))
    else:
        sql(place, f"DROP SCHEMA {schema_of(place)} CASCADE")
