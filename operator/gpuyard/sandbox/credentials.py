"""The sandbox's throw-away certificate authority, and the kubeconfigs of its users."""

import base64
import ipaddress
import os
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from pathlib import Path

import yaml
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

_PEM = serialization.Encoding.PEM
_CONTEXT = "gpuyard-sandbox"
_LOOPBACK = x509.SubjectAlternativeName(
    [x509.IPAddress(ipaddress.ip_address("127.0.0.1")), x509.DNSName("localhost")]
)


class Authority:
    """Signs the API server's certificate, and one for each user."""

    def __init__(self, name: str = "gpuyard sandbox CA") -> None:
        self._key = _new_key()
        self._name = _subject(name)
        builder = self._builder(self._name, self._key).add_extension(x509.BasicConstraints(True, None), True)
        self.certificate = builder.sign(self._key, hashes.SHA256()).public_bytes(_PEM)

    def write_server_files(self, directory: Path) -> None:
        usage = x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH])
        certificate, key = self._issue(_subject("kube-apiserver"), usage, _LOOPBACK)
        _write_private(directory / "ca.crt", self.certificate)
        _write_private(directory / "server.crt", certificate)
        _write_private(directory / "server.key", key)
        _write_private(directory / "tokens.key", _key_pem(_new_key()))
        # etcd lets in whomever its authority has signed, so that must not be the one that signs users.
        Authority("gpuyard sandbox etcd CA")._write_etcd_files(directory)

    def user(self, name: str, groups: Sequence[str] = ()) -> dict[str, str]:
        """The `user` entry of a kubeconfig that authenticates as `name`."""
        usage = x509.ExtendedKeyUsage([ExtendedKeyUsageOID.CLIENT_AUTH])
        certificate, key = self._issue(_subject(name, groups), usage)
        return {"client-certificate-data": _base64(certificate), "client-key-data": _base64(key)}

    def write_kubeconfig(
        self, path: Path, server: str, user: dict[str, str], namespace: str = "default"
    ) -> Path:
        cluster = {"server": server, "certificate-authority-data": _base64(self.certificate)}
        context = {"cluster": _CONTEXT, "user": _CONTEXT, "namespace": namespace}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": _CONTEXT,
            "clusters": [{"name": _CONTEXT, "cluster": cluster}],
            "users": [{"name": _CONTEXT, "user": user}],
            "contexts": [{"name": _CONTEXT, "context": context}],
        }
        _write_private(path, yaml.safe_dump(config).encode())
        return path

    def _write_etcd_files(self, directory: Path) -> None:
        """One certificate, for etcd and for the API server as its client."""
        usage = x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH, ExtendedKeyUsageOID.CLIENT_AUTH])
        certificate, key = self._issue(_subject("etcd"), usage, _LOOPBACK)
        _write_private(directory / "etcd-ca.crt", self.certificate)
        _write_private(directory / "etcd.crt", certificate)
        _write_private(directory / "etcd.key", key)

    def _issue(self, subject: x509.Name, *extensions: x509.ExtensionType) -> tuple[bytes, bytes]:
        key = _new_key()
        builder = self._builder(subject, key)
        for extension in extensions:
            builder = builder.add_extension(extension, critical=False)
        return builder.sign(self._key, hashes.SHA256()).public_bytes(_PEM), _key_pem(key)

    def _builder(self, subject: x509.Name, key: ec.EllipticCurvePrivateKey) -> x509.CertificateBuilder:
        now, is_ca = datetime.now(UTC), key is self._key
        usage = x509.KeyUsage(True, False, False, False, False, is_ca, is_ca, False, False)
        return (
            x509.CertificateBuilder()
            .subject_name(subject)
            .issuer_name(self._name)
            .public_key(key.public_key())
            .serial_number(x509.random_serial_number())
            .not_valid_before(now - timedelta(hours=1))
            .not_valid_after(now + timedelta(days=365))
            # Python 3.13 refuses a chain without these three.
            .add_extension(usage, critical=True)
            .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), False)
            .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key()), False)
        )


def _subject(name: str, groups: Sequence[str] = ()) -> x509.Name:
    organizations = [x509.NameAttribute(NameOID.ORGANIZATION_NAME, group) for group in groups]
    return x509.Name([*organizations, x509.NameAttribute(NameOID.COMMON_NAME, name)])


def _new_key() -> ec.EllipticCurvePrivateKey:
    return ec.generate_private_key(ec.SECP256R1())


def _key_pem(key: ec.EllipticCurvePrivateKey) -> bytes:
    return key.private_bytes(
        _PEM, serialization.PrivateFormat.TraditionalOpenSSL, serialization.NoEncryption()
    )


def _base64(data: bytes) -> str:
    return base64.b64encode(data).decode()


def _write_private(path: Path, data: bytes) -> None:
    with open(path, "wb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        file.write(data)
