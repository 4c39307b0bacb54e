import hashlib
import json
import random
import subprocess
import sys

import pytest
from anthropic import Anthropic

from arc._core.settings import Settings
from arc._tools.secrets import Masker, contains_mask

# Made up, and joined here so that no scanner takes this file for a leak.
BODY = "Zq7" * 12
KEYS = [
    *(prefix + BODY for prefix in ("sk-ant-api03-", "sk-proj-", "sk-", "ghp_", "github_pat_")),
    *(prefix + BODY for prefix in ("xoxb-12-", "AIza", "e2b_", "hf_", "whsec_", "ya29.")),
    "AKIA" + "Q7" * 8,
    f"eyJ{BODY}.eyJ{BODY}.{BODY}",
]
PEM = "-----BEGIN RSA PRIVATE" + f" KEY-----\n{BODY}\n{BODY}\n"
IN_CONTEXT = [
    ("sk_live_{}", BODY),
    ("Authorization: Bearer {}", BODY),
    ("authorization: Basic {}", "dXNlcjpwYXNz"),
    ("postgresql://arc:{}@db:5432/sales", "p@ss%20word"),
    ("redis://:{}@cache", "letmein"),
    ("password={}", "hunter2"),
    ("DB_PASSWORD={}\nHOST=db", "swordfish"),
    ("DB_PASS={}", "a&b!c#d"),
    ("  POSTGRES_PASSWORD: {}", "swordfish"),
    ("password: {}", "s3cr3t!"),
    ("Server=db;Pwd={};Database=x", "Tr0ub4dor"),
    ("/login?password={}&user=ann", "hunter2"),
    ("connect(password='{}')", "correct horse"),
    ('{{"api_key": "{}"}}', "a1b2c3d4e5"),
    (r'"{{\"password\": \"{}\"}}"', "swordfish"),
    ("aws_secret_access_key = {}", f"{BODY}/+ab"),
    ("X-Api-Key: {}", BODY),
    ("é İ clientSecret: '{}' ü", BODY),
    ("GITLAB_TOKEN={}", BODY),
]
ORDINARY = [
    hashlib.sha256(b"").hexdigest() + "  secret.txt",
    "id: 123e4567-e89b-12d3-a456-426614174000",
    "user,password,token\nann,12,34",
    "max_tokens=100 token_count: 5 token=12345678901234567",
    '{"token": "hello", "key": "a1b2c3d4e5f6", "password": 1234}',
    "password = get_password()",
    "password = os.environ['DB_PASSWORD']",
    "self.password = password",
    "connect(password=args.pw, token=session_token_v2_value)",
    "def login(password: str, secret: SecretStr | None = None):",
    "if password == other:",
    'input("Password: ") + other("x")',
    '{"password": "Enter your password"}',
    "PASSWORD=$DB_PASSWORD PWD=/home/ann password=${PW} password=None",
    'f"postgresql://{user}:{password}@{host}/db"',
    "https://example.com:8080/a@b ssh://git@example.com:22/x",
    "task-force-meeting-notes-2024 sk-learn-pipeline-version-2",
    "the bearer responsibilities",
    "passenger: Smith3 bypass=enabled",
]
mask = Masker([]).mask


@pytest.mark.parametrize("key", KEYS)
@pytest.mark.parametrize("around", ["{}", "a {}, b", r'"one\n{}"', "\x1b[31m{}\x1b[0m"])
def test_a_key_is_masked_wherever_it_stands(key, around):
    assert len(mask(key)) == len("[masked secret 1a2b3c]")
    assert mask(around.format(key)) == around.format(mask(key))


@pytest.mark.parametrize(("around", "secret"), IN_CONTEXT)
def test_a_secret_known_by_its_place_is_masked_and_nothing_else(around, secret):
    assert mask(around.format(secret)) == around.format(Masker([secret]).mask(secret))


@pytest.mark.parametrize("key", [PEM, PEM + "Zq==\n-----END RSA PRIVATE KEY-----"])
def test_a_private_key_is_masked_whole_or_cut_short(key):
    assert "Zq" not in mask(key) + mask(json.dumps(key))


@pytest.mark.parametrize("text", ORDINARY)
def test_data_and_source_code_are_kept(text):
    assert mask(text) == text
    assert not contains_mask(text)


def test_settings_and_the_environment_supply_values(monkeypatch):
    monkeypatch.setenv("SALES_TOKEN", "from-env-123")
    monkeypatch.setenv("PGPASSWORD", "postgres")
    monkeypatch.setenv("SSH_KEY", "/home/ann/.ssh/id_rsa")
    with Anthropic(api_key="from-the-client") as client:
        settings = Settings(
            api_key="from-setting", secrets=['a"b c'], store="pg://u:p%40ss-w0rd@h", client=client
        )
        masker = Masker.for_settings(settings)
    for value in ("from-env-123", "from-the-client", "from-setting", "p@ss-w0rd"):
        assert contains_mask(masker.mask(value))
    for spelling in ('a"b c', r"a\"b c", "a%22b%20c"):
        assert contains_mask(masker.mask(spelling))
    assert not contains_mask(masker.mask("postgres /home/ann/.ssh/id_rsa"))


def test_a_suffix_tells_secrets_apart_but_cannot_be_recomputed():
    assert mask(KEYS[0]) == mask(KEYS[0]) != mask(KEYS[1])
    program = f"from arc._tools.secrets import Masker; print(Masker([]).mask({KEYS[0]!r}))"
    elsewhere = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert contains_mask(elsewhere) and mask(KEYS[0]) not in elsewhere


def test_json_is_masked_throughout_except_for_images_and_signatures():
    whole = [{"type": "base64", "data": KEYS[6]}, {"type": "thinking", "signature": KEYS[6]}]
    masked = Masker([]).mask_json(
        {"whole": whole, "data": [KEYS[0], 1, None], KEYS[1]: {"password": 'hun"ter2'}}
    )
    assert masked["whole"] == whole
    assert masked["data"] == [mask(KEYS[0]), 1, None]
    assert "ter2" not in masked[mask(KEYS[1])]["password"]


def test_masking_twice_changes_nothing_and_no_given_value_survives():
    rng, masker = random.Random(7), Masker(["secret", "given-value", "value-two"])
    pieces = [*KEYS, *ORDINARY, PEM, "given-value", "given-value-two", "secret", "password="]
    pieces += [around.format(secret) for around, secret in IN_CONTEXT] + list("\"' \n:@=\ud800")
    for _ in range(3_000):
        once = masker.mask("".join(rng.choices(pieces, k=rng.randint(1, 6))))
        assert masker.mask(once) == once
        assert "given-value" not in once and "-two" not in once


@pytest.mark.parametrize(
    "unit", ["eyJ", "eyJ-", "sk-", "://a:", "password=", "token='", PEM[:31], "bearer ", "AKIA"]
)
def test_repetitive_text_cannot_hang_masking(unit):
    assert mask(unit * 100_000 + "\n\nend").endswith("end")
