"""A project's own suite, which needs a database. It runs under `coldroom qa --docker`."""

from pathlib import Path

import pg8000.native
import pytest
from testcontainers.community.postgres import PostgresContainer

PROJECT = Path(__file__).parent


@pytest.fixture(scope="module")
def database():
    with PostgresContainer("postgres:15").with_volume_mapping(PROJECT, "/project", "rw") as running:
        yield running


def test_orders_add_up(database):
    host, port = database.get_container_host_ip(), int(database.get_exposed_port(5432))
    connection = pg8000.native.Connection("test", host, "test", port, "test")
    connection.run("CREATE TABLE orders (price int); INSERT INTO orders VALUES (2), (40)")
    assert connection.run("SELECT sum(price) FROM orders") == [[42]]
    connection.close()


def test_the_container_reads_the_candidate_and_cannot_write_it(database):
    assert database.exec(["cat", "/project/test_orders.py"]).output == Path(__file__).read_bytes()
    assert b"Read-only" in database.exec(["touch", "/project/test_orders.py"]).output
