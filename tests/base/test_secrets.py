import base64
import hashlib

import pytest

from perdure._base.secrets import mask

# Built here, so that nothing in the repository looks like a real key.
NOISE = base64.b64encode(hashlib.sha512(b"made up").digest(), b"Qz").decode().rstrip("=")
PASSWORD = "plum" + "-Tree7"


@pytest.mark.parametrize(
    "template",
    [
        "export DB_PASSWORD={} && ./migrate --all",
        "PGPASSWORD='{}' psql -h db.internal",
        "password: {}\nport: 5432",
        'conn = connect(user="app", password="{}")',
        'password: str = "{}"',
        'settings["api_key"] = "{}"',
        '{{"user": "app", "clientSecret": "{}", "port": 1}}',
        'curl -d "{{\\"password\\": \\"{}\\"}}" localhost',
        "aws_secret_access_key = {}",
        "SECRET_KEY_BASE={} rails s",
        "Server=db;Uid=app;Pwd={};Database=shop",
        "https://example.com/feed?access_token={}&page=2",
        "psql postgresql://app:{}@db.internal:5432/shop",
        "redis://:{}@cache:6379",
        "deploy --db-password {} --region eu",
        "deploy --api-key={} --region eu",
        '["deploy", "--token", "{}"]',
        "mysql -u root -p{} shop",
        "sshpass -p {} ssh host",
        "docker login -u me -p {} registry",
        "redis-cli -h cache -a {} ping",
        "curl -u admin:{} localhost",
        "curl -H 'Authorization: Bearer {}' localhost",
        "Authorization: Basic {}",
        "send Bearer {} with it",
        "X-Api-Key: {}",
        "Cookie: session={}",
        "ALTER USER app WITH PASSWORD '{}';",
        "CREATE USER app IDENTIFIED BY '{}';",
        "the staging password is {} for now",
    ],
)
def test_the_value_goes_and_the_rest_stays(template):
    masked = mask(template.format(PASSWORD))
    assert masked == template.format("[masked]")
    assert mask(masked) == masked


@pytest.mark.parametrize("value", ["swordfish", "p@ss;w0rd&more", "1234", "a(b)c9", "my_secret_word"])
def test_an_environment_variable_is_masked_whatever_its_value(value):
    assert mask(f"DB_PASSWORD={value} make") == "DB_PASSWORD=[masked] make"


def test_spaces_and_at_signs_do_not_end_a_password():
    assert mask('password = "correct horse \\" staple" # old') == 'password = "[masked]" # old'
    assert mask("amqp://app:p@ss@queue/jobs") == "amqp://app:[masked]@queue/jobs"


@pytest.mark.parametrize(
    "key",
    [
        "AKIA" + NOISE[:16].upper(),
        "ghp_" + NOISE[:36],
        "github_pat_" + NOISE,
        "sk-" + "ant-api03-" + NOISE,
        "sk_" + "live_" + NOISE[:24],
        "xoxb-" + "1234-" + NOISE[:24],
        "AIza" + NOISE[:35],
        "hf_" + NOISE[:34],
        f"eyJ{NOISE[:20]}.eyJ{NOISE[20:50]}.{NOISE[50:]}",
    ],
    ids=lambda key: key[:4],
)
def test_well_known_keys_are_masked_anywhere(key):
    assert mask(f"I tried {key}. It failed.") == "I tried [masked]. It failed."


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\\n"])
def test_a_private_key_is_masked_even_when_cut_off(newline):
    begin, end = (f"-----{edge} RSA PRIVATE KEY-----" for edge in ("BEGIN", "END"))
    assert mask(newline.join([begin, NOISE, "c2hvcnQ=", end]) + " ok") == f"{begin}[masked]{end} ok"
    cut_off = mask(newline.join([begin, NOISE, NOISE]) + " and then it stopped")
    assert NOISE[:12] not in cut_off
    assert cut_off.endswith(" and then it stopped")


@pytest.mark.parametrize(
    "text",
    [
        "complete(prompt, max_tokens=100, eos_token='</s>')",
        "git show 3f786850e387550fdab836ed7e6dc881de23001b",
        "id 123e4567-e89b-12d3-a456-426614174000",
        "def login(user: str, password: str, token: Token | None = None):",
        "token = next(tokens)",
        "password = os.environ['DB_PASSWORD']",
        "connect(password=password, api_key=self.api_key)",
        "if password == expected:",
        'export API_KEY="$API_KEY" DB_PASSWORD=${DB_PASSWORD}',
        "The password is stored in the vault, and the token expires hourly.",
        "Forgot your password: ask the administrator.",
        "Use the --password option, or --password-file secrets.txt.",
        "Bearer authentication is the default.",
        "ssh://git@github.com:22/acme/widgets and http://localhost:8000/@me",
        "mkdir -p build && mysql -p shop",
        "PWD=/home/me bypass=1 sk-learn-is-a-library-for-machine-learning",
    ],
)
def test_ordinary_prose_and_code_are_untouched(text):
    assert mask(text) == text
