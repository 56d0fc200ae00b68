"""Masking credentials in free text."""

import pytest

from olmkit.diagnosis.snapshot.redact import MASK, mask

SECRET = "n0tForYourEyes"


@pytest.mark.parametrize(
    "form",
    [
        "password=%s",
        "DB_PASSWORD_PROD=%s",
        "db.pass = %s",
        "token: %s",
        "using token: %s for the login",
        "logging in with token %s",
        "the password is %s",
        "client_secret: %s",
        "secretAccessKey: '%s'",
        "  password: correct horse %s",
        "password: |\n  first\n  %s\nuser: app",
        "password=a&b,%s",
        "started with --password %s --verbose",
        "started with -db-token 'two %s'",
        '["--api-key","%s"]',
        '["--api-key", "%s"]',
        "curl -u app:%s https://example.com",
        "dial app:%s@tcp(db:3306)/shop",
        "dial app:p@ss/%s@db:3306",
        "postgres://app:a/%s@db/shop",
        "redis://:a@%s@cache:6379",
        "https://%s0123456789@git.example.com/shop.git",
        "https://example.com/blob?sv=1&sig=%s&se=2",
        "Server=db;User Id=app;Password=%s;",
        "AccountName=shop;AccountKey=%s==;",
        '{"password": "two %s"}',
        '{"password":"a \\" and %s"}',
        '{"auths":{"quay.io":{"auth":"%s"}}}',
        'msg="sent {\\"token\\":\\"two %s\\"}"',
        "{'passphrase': b'two %s'}",
        ":secret => 'two %s'",
        "{User:app Password:%s Port:1}",
        '{"name":"API_TOKEN","value":"%s"}',
        "- name: DB_PASSWORD\n  value: %s",
        "\x1b[36mtoken\x1b[0m=%s",
        "<password>two %s</password>",
        "CREATE USER app WITH PASSWORD 'two %s'",
        "Authorization: Bearer %s",
        "Authorization: token %s",
        "map[Authorization:[Basic %s]]",
        "Cookie: theme=dark; id=%s",
        "X-Api-Key: %s",
        "client-key-data: %s",
        "got eyJhbGciOiJub25lIn0.%s.",
        "got ghp_%s0123456789",
        "-----BEGIN RSA PRIVATE KEY-----\nProc-Type: 4\n\n%s\n-----END RSA PRIVATE KEY-----",
        "%s\n-----END PRIVATE KEY-----",
    ],
)
def test_a_credential_is_masked_and_the_lines_around_it_stay(form):
    masked = mask(f"before\n{form % SECRET}\nafter")
    assert SECRET not in masked
    assert MASK in masked
    assert masked.startswith("before\n")
    assert masked.endswith("\nafter")
    assert mask(masked) == masked


@pytest.mark.parametrize(
    "text",
    [
        'cannot get secret: secrets "login" not found',
        "couldn't find key password in Secret shop/login",
        'MountVolume.SetUp failed for volume "token" : secret "db-password" not found',
        "failed to fetch anonymous token: unexpected status: 401 Unauthorized",
        "failed to fetch oauth token: 403 Forbidden",
        'failed to fetch token: Get "https://quay.io/v2/auth": x509: certificate has expired',
        "pull access denied, or may require authorization: server message: insufficient_scope",
        "no basic auth credentials",
        'password authentication failed for user "app"',
        "secretName: serving-cert, PASSWORD_FILE=/etc/login",
        "external-secrets-operator.v0.9.0: requires an API",
        "docker://registry:5000/shop/widget:v1@sha256:0123456789abcdef",
        "pulling widget:v1@sha256:0123456789abcdef",
        "https://example.com:8443/users/ann@example.com",
        "k8s.io/client-go@v0.31.0/tools/cache/reflector.go:243: failed to list",
        'User "system:serviceaccount:shop:widget" cannot create resource "tokenreviews"',
    ],
)
def test_what_explains_a_failure_stays(text):
    assert mask(text) == text


def test_known_values_are_masked_anywhere_unless_they_are_too_short_to_be_secret():
    assert mask("true: sent opensesame!", ["opensesame", "true"]) == f"true: sent {MASK}!"
