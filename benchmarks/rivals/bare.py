"""The least that aiohttp on uvloop can do: parse, and say yes."""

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


async def main(certs: str, port: str, form: str = "") -> None:
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(f"{certs}/tls.crt", f"{certs}/tls.key")
    app = web.Application()
    app.router.add_post("/mutate", handle)
    routed = web.AppRunner(app, access_log=None)
    runner = routed if form == "routed" else web.ServerRunner(web.Server(handle, access_log=None))
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", int(port), ssl_context=tls).start()
    await asyncio.Event().wait()


if __name__ == "__main__":
    uvloop.run(main(*sys.argv[1:]))
