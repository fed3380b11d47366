"""Usage: serve ADDRESS | call WAY... | hold WAY...

An address that ends in @FOLDER uses TLS, with the certificates in that folder.
"""

import queue
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc

LARGE_METADATA = [("grpc.max_metadata_size", 100_000)]


def echo(request, context):
    context.set_trailing_metadata([("large", "t" * 33_000)])
    return request


def read(folder, *names):
    return [Path(folder, name).read_bytes() for name in names]


def serve(address):
    missing = grpc.StatusCode.NOT_FOUND, "no such thing"
    denied = grpc.StatusCode.PERMISSION_DENIED, "not you"
    handlers = {
        "Echo": grpc.unary_unary_rpc_method_handler(echo),
        "Fail": grpc.unary_unary_rpc_method_handler(lambda _, it: it.abort(*missing)),
        "Count": grpc.unary_stream_rpc_method_handler(lambda text, _: iter([text] * 3)),
        "Join": grpc.stream_unary_rpc_method_handler(lambda parts, _: b"".join(parts)),
        "Chat": grpc.stream_stream_rpc_method_handler(lambda parts, _: parts),
        "Deny": grpc.stream_stream_rpc_method_handler(lambda _, it: it.abort(*denied)),
    }
    service = grpc.method_handlers_generic_handler("t.T", handlers)
    server = grpc.server(ThreadPoolExecutor(16), [service])
    address, _, folder = address.partition("@")
    if folder:
        ca, *pair = read(folder, "ca.crt", "server.key", "server.crt")
        server.add_secure_port(address, grpc.ssl_server_credentials([pair], ca, True))
    else:
        server.add_insecure_port(address)
    server.start()
    print("ready", flush=True)
    server.wait_for_termination()


def connect(way):
    address, _, folder = way.partition("@")
    if folder:
        files = read(folder, "ca.crt", "client.key", "client.crt")
        options = [("grpc.ssl_target_name_override", "store.test"), *LARGE_METADATA]
        return grpc.secure_channel(
            address, grpc.ssl_channel_credentials(*files), options
        )
    address, _, proxy = way.partition(",")
    options = [("grpc.http_proxy", f"http://{proxy}")] if proxy else []
    return grpc.insecure_channel(address, options + LARGE_METADATA)


def outcome(call, *arguments):
    try:
        return call(*arguments)
    except grpc.RpcError as error:
        return f"{error.code().name}: {error.details()}"


def open_stream(channel, method):
    """Each message is answered before the next is sent."""
    outbox = queue.Queue()
    answers = channel.stream_stream(f"/t.T/{method}")(iter(outbox.get, None))
    for number in range(20):
        outbox.put(b"%d" % number)
        assert next(answers) == b"%d" % number
    return outbox, answers


def chat(channel, method):
    outbox, answers = open_stream(channel, method)
    outbox.put(None)
    return list(answers), answers.code()


def large(channel):
    answer, call = channel.unary_unary("/t.T/Echo").with_call(b"x" * 2_000_000)
    return len(answer), len(dict(call.trailing_metadata())["large"])


def results(channel):
    return [
        outcome(large, channel),
        outcome(channel.unary_unary("/t.T/Fail"), b""),
        outcome(list, channel.unary_stream("/t.T/Count")(b"a")),
        outcome(channel.stream_unary("/t.T/Join"), iter([b"a", b"b"])),
        outcome(chat, channel, "Chat"),
        outcome(chat, channel, "Deny"),
    ]


mode, *ways = sys.argv[1:]
if mode == "serve":
    serve(*ways)
channels = [connect(way) for way in ways]
if mode == "call":
    for channel in channels:
        print(results(channel))
else:
    streams = [open_stream(channel, "Chat") for channel in channels]
    print("open", flush=True)
    for _, answers in streams:
        print(outcome(list, answers))
