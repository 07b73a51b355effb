"""Load for the daemons: clients that store values, read them back and check every answer."""

import contextlib
import gzip
import http.client
import random
import socket
import struct
import threading

from harness import wait_until

HOST = "127.0.0.1"
TIMEOUT = 20


def expect(got, wanted):
    if got != wanted:
        raise AssertionError(f"the daemon answered {got!r:.200}, not {wanted!r:.200}")


class HttpClient:
    def __init__(self, port):
        self.connection = http.client.HTTPConnection(HOST, port, timeout=TIMEOUT)
        self.close = self.connection.close

    def request(self, method, key, body=None):
        self.connection.request(method, f"/{key}", body, {"Accept-Encoding": "gzip"})
        response = self.connection.getresponse()
        body = response.read()
        expect(response.status // 100, 2)
        return gzip.decompress(body) if response.getheader("Content-Encoding") else body

    def put(self, key, value):
        self.request("PUT", key, value.encode())

    def get(self, key):
        return self.request("GET", key).decode()


class StreamClient:
    def __init__(self, port, timeout=TIMEOUT):
        with socket.create_connection((HOST, port), timeout) as connection:
            self.stream = connection.makefile("rwb")
        self.close = self.stream.close

    def send(self, data):
        self.stream.write(data)
        self.stream.flush()


class MemcachedClient(StreamClient):
    def request(self, command, last_line):
        self.send(f"{command}\r\n".encode())
        lines = []
        while (line := self.stream.readline().decode()) != f"{last_line}\r\n":
            expect(line[-2:], "\r\n")
            expect("ERROR" in line, False)
            lines.append(line[:-2])
        return lines

    def put(self, key, value):
        expect(self.request(f"set {key} 0 0 {len(value)}\r\n{value}", "STORED"), [])
        # Items live in slabs. Statistics are among the few things that call malloc and free.
        expect(self.request("stats", "END")[0][:8], "STAT pid")

    def get(self, key):
        header, value = self.request(f"get {key}", "END")
        expect(header, f"VALUE {key} 0 {len(value)}")
        return value


class RedisClient(StreamClient):
    def request(self, *words):
        """Returns an answer that is one string or number."""
        self.send(f"*{len(words)}\r\n".encode() + b"".join(
            f"${len(word)}\r\n{word}\r\n".encode() for word in map(str, words)))
        line = self.stream.readline().decode()
        if line[:1] in ("+", ":"):
            return line[1:-2]
        expect(line[:1], "$")
        return self.stream.read(int(line[1:]) + 2)[:-2].decode()

    def put(self, key, value):
        expect(self.request("SET", key, value), "OK")

    def get(self, key):
        return self.request("GET", key)


class PostgresClient(StreamClient):
    PROTOCOL_3 = 3 << 16

    def __init__(self, port):
        super().__init__(port)
        self.request(b"", struct.pack("!I", self.PROTOCOL_3) + b"user\0postgres\0\0")
        self.query("CREATE TEMPORARY TABLE log (key text, digest text)")

    def request(self, kind, body):
        """Returns the only column of each row of the answer."""
        self.send(kind + struct.pack("!I", len(body) + 4) + body)
        rows = []
        while kind != b"Z":
            header = self.stream.read(5)
            if not header:
                raise ConnectionError("PostgreSQL hung up")
            kind, size = struct.unpack("!cI", header)
            body = self.stream.read(size - 4)
            if kind == b"E":
                raise ConnectionError(body)
            if kind == b"D":
                rows.append(body[6:].decode())
        return rows

    def query(self, sql):
        return self.request(b"Q", sql.encode() + b"\0")

    def put(self, key, value):
        self.query(f"""INSERT INTO log VALUES ('{key}', md5('{value}'));
                       INSERT INTO store VALUES ('{key}', '{value}')
                       ON CONFLICT (key) DO UPDATE SET value = excluded.value""")

    def get(self, key):
        value, = self.query(f"""SELECT DISTINCT value FROM store JOIN log USING (key)
                                WHERE key = '{key}' AND digest = md5(value)""")
        return value


class Load:
    """Keeps clients busy for as long as it is entered."""

    CLIENTS = 3
    KEYS = 50

    def __init__(self, connect, rounds_per_connection=float("inf")):
        self.connect = connect
        self.rounds_per_connection = rounds_per_connection
        self.rounds = [0] * self.CLIENTS
        self.errors = []
        self.ending = threading.Event()
        self.threads = [threading.Thread(target=self.run_client, args=(number,))
                        for number in range(self.CLIENTS)]

    def __enter__(self):
        for thread in self.threads:
            thread.start()
        return self

    def __exit__(self, *exception):
        self.ending.set()
        for thread in self.threads:
            thread.join()
        if self.errors:
            raise self.errors[0]

    def serve(self, rounds):
        """Returns once every client has had that many more rounds answered correctly."""
        goals = [done + rounds for done in self.rounds]
        wait_until(lambda: self.errors or all(map(int.__ge__, self.rounds, goals)),
                   "the clients are served")
        if self.errors:
            raise self.errors[0]

    def run_client(self, number):
        dice = random.Random(number)
        stored = {}
        try:
            while not self.ending.is_set():
                with contextlib.closing(self.connect()) as client:
                    self.run_connection(client, number, dice, stored)
        except Exception as error:
            self.errors.append(error)

    def run_connection(self, client, number, dice, stored):
        last_round = self.rounds[number] + self.rounds_per_connection
        while self.rounds[number] < last_round and not self.ending.is_set():
            key = f"{number}-{dice.randrange(self.KEYS)}"
            stored[key] = dice.randbytes(int(2 ** dice.uniform(2, 13))).hex()
            client.put(key, stored[key])
            key = dice.choice(list(stored))
            expect(client.get(key), stored[key])
            self.rounds[number] += 1
