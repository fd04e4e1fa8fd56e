"""A stand-in for the way into DataStax Astra: a metadata service, an SNI proxy in front of real nodes, and their
bundle."""

import asyncio
import json
import ssl
import zipfile
from collections import Counter
from contextlib import contextmanager, suppress
from threading import Thread

import trustme

HOST = "127.0.0.1"


@contextmanager
def astra_bundle(path, nodes, data_center="datacenter1"):
    """Write a bundle that leads to `nodes`, which are addresses by host id. Yields the connections made to each."""
    authority, connections = trustme.CA(), Counter()
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert(HOST).configure_cert(context)
    authority.configure_trust(context)
    context.verify_mode = ssl.CERT_REQUIRED
    context.sni_callback = lambda link, name, _: setattr(link, "wanted", name)

    async def pump(reader, writer):
        with suppress(OSError):
            while data := await reader.read(1 << 16):
                writer.write(data)
        writer.close()

    async def proxy(reader, writer):
        if (host_id := writer.get_extra_info("ssl_object").wanted) not in nodes:
            return writer.close()
        connections[host_id] += 1
        from_node, to_node = await asyncio.open_connection(*nodes[host_id])
        return await asyncio.gather(pump(reader, to_node), pump(from_node, writer))

    async def metadata(reader, writer):
        assert (await reader.readuntil(b"\r\n\r\n")).startswith(b"GET /metadata ")
        contact = {
            "local_dc": data_center,
            "contact_points": list(nodes)[:1],
            "sni_proxy_address": f"{HOST}:{cql_port}",
        }
        body = json.dumps({"version": 1, "contact_info": {"type": "sni_proxy", **contact}}).encode()
        writer.write(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body))
        writer.close()

    with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
        servers = [runner.run(asyncio.start_server(each, HOST, 0, ssl=context)) for each in (proxy, metadata)]
        cql_port, port = (server.sockets[0].getsockname()[1] for server in servers)
        client = authority.issue_cert("client.test")
        with zipfile.ZipFile(path, "w") as bundle:
            bundle.writestr("config.json", json.dumps({"host": HOST, "port": port, "cql_port": cql_port}))
            bundle.writestr("ca.crt", authority.cert_pem.bytes())
            bundle.writestr("cert", client.cert_chain_pems[0].bytes())
            bundle.writestr("key", client.private_key_pem.bytes())
        loop = runner.get_loop()
        thread = Thread(target=loop.run_forever)
        thread.start()
        try:
            yield connections
        finally:
            loop.call_soon_threadsafe(loop.stop)
            thread.join()
            for server in servers:
                server.close()
