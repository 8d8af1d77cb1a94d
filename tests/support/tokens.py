import time

import jwt

SECRET = "a secret that only these tests use"
SERVICE_KEY = "a-key-that-only-these-tests-use"
AUTH = {"jwt_secret": SECRET, "service_key": [SERVICE_KEY]}


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


def signed(user, key=SECRET, algorithm="HS256", headers=None, **claims):
    """The headers of a request by an end user."""
    claims = {"sub": user, "exp": time.time() + 600} | claims
    claims = {name: value for name, value in claims.items() if value is not None}
    return bearer(jwt.encode(claims, key and jwt.Key.load(key, algorithm), algorithm, headers))
