"""What NATS gets to see, and how Regie identifies itself to it."""

from rig import MODEL_KEY, TOOL_KEY, until


def run_a_small_job(rig):
    rig.tasks(3)
    worker, run = rig.worker("a"), rig.coordinator()
    said = run.ends() + worker.ends()
    rig.assert_all_done_once()
    return said


def test_no_key_or_address_reaches_nats(rig):
    # The trace has every message, and so also those that NATS does not keep.
    rig.start_nats("--trace")
    rig.tasks(6)
    run = rig.coordinator()
    rig.busy_workers("a", "--concurrency", 1)
    rig.worker("b")
    until(lambda: b"[simulated]" in rig.nats.stored(), "an answer in the journal")
    seen = rig.nats.stored().decode(errors="replace")
    rig.tool.held.clear()
    run.ends()
    trace = rig.nats.nodes["nats-0"].said()

    assert "Take order" in seen and "Take order" in trace
    assert {call.key for call in rig.tool.calls} == {TOOL_KEY}
    assert not [secret for secret in [MODEL_KEY, TOOL_KEY, rig.tool.url, rig.model.url] if secret in seen + trace]


def test_user_and_password(rig):
    rig.start_nats("--user", "regie", "--pass", "p@ss/word")
    assert "cannot connect to NATS" in rig.worker("anonymous").ends(2)

    rig.url = rig.nats.url.replace("//", "//regie:guessed@")
    said = rig.worker("wrong").ends(2)
    assert "cannot connect to NATS" in said and "guessed" not in said

    rig.url = rig.nats.url.replace("//", "//regie:p%40ss%2Fword@")
    said = run_a_small_job(rig)
    assert "p@ss" not in said and "p%40ss" not in said


def test_tls_with_a_private_authority_and_a_client_certificate(rig):
    def certify(name, *args):
        key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-keyout", f"{name}.key"]
        rig.start(
            "openssl", "openssl", "req", "-x509", *key, "-subj", f"/CN={name}", "-out", f"{name}.pem", *args
        ).ends()

    certify("ca")
    leaf = ["-CA", "ca.pem", "-CAkey", "ca.key", "-addext", "basicConstraints=CA:FALSE"]
    certify("server", *leaf, "-addext", "subjectAltName=IP:127.0.0.1")
    certify("client", *leaf)
    rig.start_nats("--tlsverify", "--tlscert", "server.pem", "--tlskey", "server.key", "--tlscacert", "ca.pem")
    rig.url = rig.url.replace("nats://", "tls://")

    identity = {"NATS_CERT": "client.pem", "NATS_KEY": "client.key"}
    assert "certificate" in rig.worker("distrustful", **identity).ends(2)
    assert "cannot connect to NATS" in rig.worker("nameless", NATS_CA="ca.pem").ends(2)
    rig.env.update(identity, NATS_CA="ca.pem")
    run_a_small_job(rig)
