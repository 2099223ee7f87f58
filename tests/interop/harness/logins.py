"""Logins of the digest scheme."""

import base64
import hashlib


def digest(login: str) -> str:
    user = login.partition(":")[0]
    return f"{user}:{base64.b64encode(hashlib.sha1(login.encode()).digest()).decode()}"


SUPER_LOGIN = "super:secret"
SUPER_PROPERTY = {"zookeeper.DigestAuthenticationProvider.superDigest": digest(SUPER_LOGIN)}
