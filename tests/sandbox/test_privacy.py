"""What another user of the machine gets from a sandbox: they can connect to its ports, but have no key."""

import base64
import http.client
import pwd
import ssl

import pytest
import yaml

from gpuyard.sandbox import Sandbox, SandboxError
from gpuyard.sandbox.binaries import cache_directory


def status(url, path="/version", keys=()):
    """None if there is no answer."""
    scheme, _, address = url.partition("://")
    context = ssl.create_default_context()
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    if keys:
        context.load_cert_chain(*keys)
    if scheme == "https":
        connection = http.client.HTTPSConnection(address, timeout=20, context=context)
    else:
        connection = http.client.HTTPConnection(address, timeout=20)
    try:
        connection.request("GET", path)
        return connection.getresponse().status
    except (OSError, http.client.HTTPException):
        return None
    finally:
        connection.close()


@pytest.mark.parametrize("port", ["client", "peer"])
def test_etcd_answers_only_its_own_certificate(sandbox, tmp_path, port):
    url = dict(flag.split("=", 1) for flag in sandbox._etcd_flags)[f"--listen-{port}-urls"]
    user = yaml.safe_load(sandbox.user_kubeconfig("ada").read_text())["users"][0]["user"]
    (tmp_path / "ada.pem").write_bytes(b"".join(map(base64.b64decode, user.values())))

    assert status(url, keys=(sandbox.directory / "etcd.crt", sandbox.directory / "etcd.key")) == 200
    assert status(url) is None
    assert status(url, keys=(tmp_path / "ada.pem",)) is None
    assert status(url.replace("https", "http")) in (None, 400)


@pytest.mark.parametrize("path", ["/version", "/readyz", "/api/v1/secrets"])
def test_the_api_server_answers_nobody_without_credentials(sandbox, path):
    assert status(sandbox.server, path) == 401


def test_only_the_owner_can_enter_its_folder(sandbox, tmp_path, monkeypatch):
    assert sandbox.directory.stat().st_mode & 0o077 == 0
    tmp_path.chmod(0o755)
    monkeypatch.setattr(Sandbox, "_start", lambda self: None)
    with Sandbox(tmp_path):
        assert tmp_path.stat().st_mode & 0o077 == 0


def test_a_user_with_no_home_is_told_what_to_set(monkeypatch):
    monkeypatch.delenv("HOME", raising=False)
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    monkeypatch.setattr(pwd, "getpwuid", {}.__getitem__)
    with pytest.raises(SandboxError, match=r"no home directory; set \$XDG_CACHE_HOME"):
        cache_directory()
