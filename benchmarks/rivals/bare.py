"""The least that aiohttp on uvloop can do: parse, and say yes. It uses the same low-level server as Berth."""

import asyncio
import ssl
import sys

import orjson
import uvloop
from aiohttp import web


async def handle(request: web.BaseRequest) -> web.Response:
    asked = orjson.loads(await request.read())
    if request.path == "/filter":
        answer = {"NodeNames": asked["NodeNames"]}
    else:
        response = {"uid": asked["request"]["uid"], "allowed": True}
        answer = {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}
    return web.Response(body=orjson.dumps(answer), content_type="application/json")


async def main(certs: str, port: str) -> None:
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(f"{certs}/tls.crt", f"{certs}/tls.key")
    server = web.Server(handle, access_log=None)
    await (await asyncio.get_running_loop().create_server(server, "127.0.0.1", int(port), ssl=tls)).serve_forever()


if __name__ == "__main__":
    uvloop.run(main(*sys.argv[1:]))
