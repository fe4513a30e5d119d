"""The baseline of a durable write: a FastAPI route that does nothing but one synced append of its body."""

import os
import sqlite3
import threading

import redis.asyncio
import uvicorn
from anyio.to_thread import run_sync
from fastapi import FastAPI, Request

app = FastAPI()


def _create_sqlite_appender(path):
    connection, lock = sqlite3.connect(path, isolation_level=None, check_same_thread=False), threading.Lock()
    connection.executescript(
        "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; CREATE TABLE log (payload)"
    )

    def insert_row(payload):
        with lock:
            connection.execute("INSERT INTO log VALUES (?)", (payload,))

    return lambda payload: run_sync(insert_row, payload)


def _create_redis_appender(url):
    client = redis.asyncio.Redis.from_url(url)
    return lambda payload: client.xadd("log", {"payload": payload})


@app.get("/readyz")
async def check_readiness():
    return {}


@app.post("/append", status_code=202)
async def append_body(request: Request):
    await app.state.append_payload(await request.body())
    return {"accepted": 1}


if __name__ == "__main__":
    url = os.environ["EIGENSTREAM_REDIS"]
    app.state.append_payload = _create_redis_appender(url) if url else _create_sqlite_appender("log.sqlite")
    uvicorn.run(app, port=int(os.environ["EIGENSTREAM_PORT"]), access_log=False, log_level="warning")
