"""Renewal: whoever has the files from before it can talk to whoever has those from after."""

import itertools
import ssl
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import pytest

from webhook.pki.identity import Identity
from webhook.pki.issue import renew

HOSTS, NOW = ["berth.test.svc"], datetime.now(UTC)


def shake_hands(server_files, client_files, folder):
    identity = Identity()
    identity.load(server_files)
    (folder / "client.pem").write_bytes(client_files["client.crt"] + client_files["client.key"])
    tls = ssl.create_default_context(cadata=client_files["ca.crt"].decode())
    tls.load_cert_chain(folder / "client.pem")
    up, down = ssl.MemoryBIO(), ssl.MemoryBIO()
    ends = (
        tls.wrap_bio(down, up, server_hostname=HOSTS[0]),
        identity.listening_context(verify_clients=True).wrap_bio(up, down, True),
    )
    for end in ends * 3:
        with suppress(ssl.SSLWantReadError):
            end.do_handshake()
    return ends[1].getpeercert()["subject"]


def test_peers_of_any_two_generations_accept_each_other(tmp_path):
    generations = [renew({}, HOSTS, NOW)]
    for _ in range(2):
        generations.append(renew(generations[-1], HOSTS, NOW, new_ca=True))
    for server, client in itertools.product(generations, repeat=2):
        assert shake_hands(server, client, tmp_path) == ((("commonName", "berth-scheduler"),),)


def test_without_the_cross_signature_they_do_not(tmp_path):
    first = renew({}, HOSTS, NOW)
    with pytest.raises(ssl.SSLError):
        shake_hands(renew({**first, "ca.key": b""}, HOSTS, NOW), first, tmp_path)


def test_only_what_is_due_or_damaged_is_made_anew():
    files = renew({}, HOSTS, NOW)

    def changed(days=0, hosts=HOSTS, damage=None):
        after = renew(files | (damage or {}), hosts, NOW + timedelta(days))
        return {name for name in files if after[name] != files[name]}

    assert changed(240) == set()
    assert changed(245) == {"tls.crt", "client.crt"}
    assert changed(2440) == {"tls.crt", "client.crt", "ca.crt", "ca.key", "links.crt"}
    assert changed(hosts=["other"]) == {"tls.crt"}
    assert changed(damage={"client.key": b"junk"}) == {"client.crt", "client.key"}
    later = renew(renew(files, HOSTS, NOW + timedelta(2440)), HOSTS, NOW + timedelta(3651))
    assert (later["ca.crt"].count(b"BEGIN"), later["links.crt"]) == (1, b"")
